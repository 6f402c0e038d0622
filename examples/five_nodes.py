"""Build a dataflow graph of five nodes, run it and draw it."""

import argparse

import wingrad as wg


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", default="five_nodes.svg", help="or a .dot file")
    picture = parser.parse_args(arguments).picture

    with wg.Graph() as graph:
        a, b = wg.placeholder((), name="a"), wg.placeholder((), name="b")
        product, sum_ = a * b, a + b
        total = product + sum_
    print(graph)

    with wg.Session(graph) as session:
        values = session.run([product, sum_, total], {a: 2, b: 4})
    print("product {:g}, sum {:g}, total {:g}".format(*values))

    try:
        graph.draw(picture)
    except wg.WingradError as error:
        parser.error(str(error))
    print(f"wrote {picture}")


if __name__ == "__main__":
    main()
