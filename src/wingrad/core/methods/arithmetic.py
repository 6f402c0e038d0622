class ArithmeticMethods:
    pass
