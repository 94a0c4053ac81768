// Operators that the importer builds from several ops, at the ends of their domains.
