"""The trainers. Each holds only what sets it apart; `learning` has the rest."""
