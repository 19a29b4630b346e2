# The stacked MLP. Its keys, such as hidden, are at the top level.
name: mlp
