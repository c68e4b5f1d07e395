"""Text that a shell, the kubelet or an encoding would change if it were not handled as text."""

AWKWARD = [
    'it\'s "q"',
    "two  spaces ",
    "line\nbreak\n",
    "$(touch x) $HOME $(DISPATCH_JOB) `touch x`",
    "$$ $$$ $",
    "* ; }",
    "é🙂",
    "--",
    "",
]
