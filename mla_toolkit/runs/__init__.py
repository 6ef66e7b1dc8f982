"""The one reader of results folders. It needs neither torch nor mlagents."""
