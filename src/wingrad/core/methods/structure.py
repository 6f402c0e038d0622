class StructureMethods:
    pass
