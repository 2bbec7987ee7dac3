"""Options that several commands share.

Each `add_*` function adds options to a parser, and the matching `get_*` function returns their values as keyword
arguments. An option's `dest` is the name of the Python parameter that it sets, which `translation` relies on.
"""
