"""`Runtime.internal`: what Wakeful's own frontends need beyond the public methods.

It is no part of the public surface, and may change in any release. It hands out no store and no
transaction, so a frontend can do only what is written in this package.
"""
