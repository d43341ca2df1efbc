"""Recording an attempt's model calls, and answering a later attempt from them."""
