"""Find TeX formulas in a reply, and typeset them."""
