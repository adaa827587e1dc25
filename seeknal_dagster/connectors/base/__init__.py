"""The interface that every database connector implements, and the code that they share."""
