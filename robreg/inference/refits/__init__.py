"""How each family of models is fitted again under the bootstrap's weights."""
