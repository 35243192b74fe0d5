"""From a raw cloud or a dirty mesh to a sound surface, and the checks that say it is one."""
