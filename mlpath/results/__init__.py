"""The topics of a result. Each labels what other packages compute; `model` joins them."""
