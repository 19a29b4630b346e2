"""One module for each subcommand. Each imports torch only once its arguments have passed."""
