"""From files to a stream of minibatches. Nothing here knows about methods."""
