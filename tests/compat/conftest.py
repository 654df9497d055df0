import tensorkiln.compat

tensorkiln.compat.install()
