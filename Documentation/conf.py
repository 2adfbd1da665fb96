# SPDX-License-Identifier: GPL-2.0
"""Sphinx's settings for the manual."""

project: str = "ib-rust"
author: str = "The ib-rust authors"
highlight_language: str = "none"
html_show_copyright: bool = False
