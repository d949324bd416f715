"""The likelihoods, from arrays to a deviance and its derivatives. They know no names."""
