"""Rewrite one call, keeping its layout and its comments."""

from __future__ import annotations

from typing import Any

import libcst as cst


def name_of(node: cst.CSTNode) -> str:
    """Return the last name in what is called."""
    function = node.func if isinstance(node, cst.Call) else node
    return function.attr.value if isinstance(function, cst.Attribute) else getattr(function, "value", "")


def parse_call(code: str) -> cst.Call:
    return cst.ensure_type(cst.parse_expression(code), cst.Call)


def keyword_of(argument: cst.Arg) -> str | None:
    return argument.keyword.value if argument.keyword else None


def _without_comments(space: Any) -> Any:
    """Return the same line break, without its comments."""
    broken = isinstance(space, cst.ParenthesizedWhitespace)
    return space.with_changes(first_line=cst.TrailingWhitespace(), empty_lines=()) if broken else space


def with_argument(call: cst.Call, name: str, value: str, position: int | None = None) -> cst.Call:
    """Return the call with `name=value`, laid out as its other arguments are."""
    arguments = list(call.args)
    expression = cst.parse_expression(value)
    for number, each in enumerate(arguments):
        if keyword_of(each) == name or (number == position and not each.keyword and not each.star):
            arguments[number] = each.with_changes(value=expression)
            return call.with_changes(args=arguments)
    for number, each in enumerate(arguments):
        if each.star == "**":  # the mapping may have the name already
            setting = cst.DictElement(cst.SimpleString(f'"{name}"'), expression)
            arguments[number] = each.with_changes(value=cst.Dict([cst.StarredDictElement(each.value), setting]))
            return call.with_changes(args=arguments)
    tight = cst.SimpleWhitespace("")
    added = cst.Arg(expression, cst.Name(name), cst.AssignEqual(tight, tight))
    if not arguments:
        return call.with_changes(args=[added])
    last = arguments[-1]
    earlier = arguments[-2].comma if len(arguments) > 1 else None
    lead = earlier.whitespace_after if isinstance(earlier, cst.Comma) else call.whitespace_before_args
    closing = last.comma.whitespace_after if isinstance(last.comma, cst.Comma) else last.whitespace_after_arg
    between = _without_comments(lead) if isinstance(lead, cst.ParenthesizedWhitespace) else cst.SimpleWhitespace(" ")
    if isinstance(closing, cst.ParenthesizedWhitespace) and isinstance(between, cst.ParenthesizedWhitespace):
        between = between.with_changes(first_line=closing.first_line)
        closing = _without_comments(closing)
    ending = (
        {"comma": cst.Comma(whitespace_after=closing)}
        if isinstance(last.comma, cst.Comma)
        else {"whitespace_after_arg": closing}
    )
    last = last.with_changes(comma=cst.Comma(whitespace_after=between), whitespace_after_arg=tight)
    return call.with_changes(args=[*arguments[:-1], last, added.with_changes(**ending)])


def chained(node: cst.Call, added: cst.Call) -> cst.Call:
    """Return `node` followed by the method that `added` calls, on a new line if the chain has one for each."""
    dot = (
        cst.Dot(_without_comments(node.func.dot.whitespace_before))
        if isinstance(node.func, cst.Attribute)
        else cst.Dot()
    )
    method = cst.Attribute(node.with_changes(lpar=(), rpar=()), cst.Name(name_of(added)), dot)
    return added.with_changes(func=method, lpar=node.lpar, rpar=node.rpar)


def unchained(node: cst.Call) -> cst.BaseExpression:
    """Return what the method is called on."""
    receiver = cst.ensure_type(node.func, cst.Attribute).value
    return receiver.with_changes(lpar=[*node.lpar, *receiver.lpar], rpar=[*receiver.rpar, *node.rpar])


def without_argument(call: cst.Call, name: str) -> cst.Call:
    """Return the call without the keyword argument of that name."""
    arguments = [each for each in call.args if keyword_of(each) != name]
    if arguments:
        last = call.args[-1]
        arguments[-1] = arguments[-1].with_changes(comma=last.comma, whitespace_after_arg=last.whitespace_after_arg)
    return call.with_changes(args=arguments)


def renamed(call: cst.Call, name: str, dropped: tuple[str, ...]) -> cst.Call:
    """Return a call of another method of the same object, without the `dropped` keyword arguments."""
    for each in dropped:
        call = without_argument(call, each)
    return call.with_changes(func=call.func.with_changes(attr=cst.Name(name)))


def as_function(call: cst.Call, name: str) -> cst.Call:
    """Return a call of this function with the method's object before the arguments. The first loses its keyword."""
    receiver = cst.Arg(cst.ensure_type(call.func, cst.Attribute).value)
    first = call.args[0].with_changes(keyword=None, equal=cst.MaybeSentinel.DEFAULT)
    return call.with_changes(func=cst.Name(name), args=[receiver, first, *call.args[1:]])
