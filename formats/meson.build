formats_dep = declare_dependency()
