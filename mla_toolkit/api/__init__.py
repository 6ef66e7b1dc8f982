"""The typed functions behind the commands, one module for each job."""
