"""Running the wanted streams on whatever nodes there are: the policies, and their loops."""
