"""Where the effect of one term against another comes from: the word, the route, the data."""
