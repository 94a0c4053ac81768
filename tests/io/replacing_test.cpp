// Writing over files, and files that change while they are read.
