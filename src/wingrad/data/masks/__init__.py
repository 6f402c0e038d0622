"""Photos with masks, which give a class to each pixel: finding, pairing, reading and drawing."""
