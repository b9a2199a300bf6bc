"""One HTML page in which a reader slices results, with no server and no network.

``contents.py`` says what the page shows, ``packing.py`` shrinks its arrays, and ``figures.py`` has
its empty Bokeh figures. ``page.py`` puts those into ``page.html``. In the browser, the modules in
``scripts/`` fill the figures with the slice that the controls choose. ``explorer.js`` starts them.
"""
