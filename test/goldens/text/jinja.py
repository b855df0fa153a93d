"""Writes jinja.json: what transformers makes of each template below, or null where it fails."""

import json
import pathlib

from transformers.utils.chat_template_utils import _compile_jinja_template

VARIABLES = r"""{"n": 3, "x": 2.0, "big": 12345678901234567890123, "s": " a\u00a0b  c\n", "e": "h\u00e9\ud83d\ude00o",
"l": [3, 1, 2], "words": ["b", "A", "c", "a"], "d": {"z": 1, "items": {"k": null}, "2": true, "1": [1.5, "it's"]},
"people": [{"name": "Bo", "age": 30, "at": {"city": "b"}}, {"name": "al", "age": 20, "at": {"city": "a"}}, {"name": "Cy"}]}"""

EXPRESSIONS = r"""
true, none, 2.0, 1e16, 1e15, 0.00001, 0.0001, 1.5e-8, 1e100, 1_000, big, x
d
[missing, (1,), (), (1, 'a'), {}]
["it's", 'a"b', "'\"", '\n\t\\', '\x00\x7f\u00a0\u200b\u00e9', e, '\d\101']
d | string ~ l | string ~ none | string ~ missing | string
d | tojson
d | tojson(indent=2)
[[], {}, e, '\x7f<&'] | tojson(indent=0, ensure_ascii=true)
d | tojson(separators=(',', ':'), sort_keys=true)
{2: x, none: big} | tojson
missing | tojson
7 // 2, -7 // 2, -7 % 3, 7.5 // 2, 7 / 2, 4 / 2, 2 ** 70, 2 ** -1, big + 1, true + 1, 2 ** 3 ** 2, -2 ** 2
1 + 2 * 3 ~ 'a'
2 * 3 ~ 'a', 'a' + 1 ~ 2, 'ab' * 2, 2 * [1], [1] + [2], (1,) + (2,), - n | abs
1 / 0
'a' + 1
'a' + missing
'a' + d
'a' + none
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0 == true, [1] == (1,), d == d, [1, 2] < [1, 3], 'a' != 'b', '1' == 1, missing == none
1 < 'a'
'z' in d, 1 in l, 'b' in s, 4 not in l, 'a' in missing, not 1 in l
'a' in none
0 or '' or [] or 'last', 1 and [] and 2, not {}, not 0.0, 'y' if l | select('gt', 9) else 'n'
'a' if false
'a' if false else 'b' if false else 'c'
l[-1], l[5], l[::-1], l[1:], l[:-1], l[-9:9:2], l[2:0:-1], l.0, e[2], e[1:3], e[::-1], e | length, l[none:2]
d.z, d['items'], d.items is callable, d['keys'] is callable, d.nothing, none.a, n.a, s.length, l.length, d.constructor
missing.a
missing['a']
d.nothing.a
d.get('z'), d.get('q'), d.get('q', 4), d.get('q', missing), d.keys() | list, d.values() | list, d.items() | list
l.append(1)
l.index(2), l.count(3)
s.strip(), s.lstrip(), s.rstrip('\nc'), e.strip('oh😀'), '\ufeffa\x1c'.strip()
s.split(), s.split(none, 1), s.split(' '), s.split(' ', 2), s.rsplit(' ', 1), s.rsplit(maxsplit=1), ''.split(), ''.split(',')
'a\r\nb\n\nc\n'.splitlines(), 'a\nb'.splitlines(true), 'a=b=c'.partition('='), 'a=b=c'.rpartition('='), 'a'.partition('=')
'aaa'.replace('a', '$&', 2), 'ab'.replace('', '-'), '-'.join(words), 'abab'.count('ab'), e.find('o'), 'abab'.rfind('a'), 'abab'.find('a', 1), 'a'.find('z')
s.startswith((' a', 'b')), s.endswith('c'), 'abc'.removeprefix('a'), 'abc'.removesuffix('c'), '12'.isdigit(), ' '.isspace()
"they're 1st-rate".title(), "they're 1st-rate" | title, 'aB c'.capitalize(), 'aB' | upper, 'aB'.lower(), true | lower
'{} {{}} {!r} {a} {:.2f} {:>4}'.format(l, 'b', x, n, a=none), '{1}{0}'.format('a', 'b')
'%s is %d, %.1f%% %03d' % ('a', 2.9, x, n), '%s' % l, '%s-%s' | format(1, none), '%(z)s' % d
missing | default('a'), none | default('a'), '' | d('a', true), missing | length, missing | list, missing | trim, none | trim
none | length
l | sort, words | sort, words | sort(reverse=true, case_sensitive=true), words | unique | list, l | min, words | max, l | sum
l | first, l | last, [] | first, l | reverse | list, e | reverse, e | list, d | list, l | join(', '), [true, none, x] | join
people | map(attribute='name') | list, people | map(attribute='age', default=0) | sum, words | map('upper') | join, people | join('/', attribute='name')
people | selectattr('age') | sort(attribute='at.city') | map(attribute='name') | list
people | rejectattr('name', 'equalto', 'al') | selectattr('age', 'defined') | list, l | reject('in', [1, 2]) | list, l | select('odd') | list, [0, 1] | select | list
d | dictsort, {'a': 2, 'b': 1} | dictsort(by='value'), d | items | list, missing | items | list
l | items | list
'12' | int, '2.7' | int, 'a' | int(5), x | int, '1e3' | float, n | float, 2.5 | round, 3.5 | round, 2.675 | round(2), 2.1 | round(0, 'ceil'), n | round
'a\n\nb\n' | indent, 'a\n\nb' | indent(2, true), 'a\n\nb' | indent('>', blank=true), 'one two' | wordcount, 5 | replace(5, 6)
'<a>' | e ~ '<'
'"' + '<' | safe + "'" + '&' | safe
1 | from_json
n is number, true is number, true is integer, x is float, x is integer, s is sequence, d is sequence, d is iterable, none is iterable, missing is iterable, n is iterable
n is divisibleby 3, n is divisibleby(2), false is sameas false, 0 is false, n is not none, n is in [3], n is eq 3, 'a' is lower, l | length is odd, not d is mapping
range(3) | list, range(5, 0, -2) | list, range(2, 1) | list, dict(a=1, b=l), dict(d).z, dict([('a', 1)]), namespace(d).z, strftime_now('%Y-%m-%d %%') | length
'a' "b" 'c', '}}', {'a': {'b': 1}}, [1, 2,], range(*[1, 3]) | list, dict(**{'a': 1})
raise_exception('no')
""".strip().split("\n")

TEMPLATES = [
    "a\n  {% if true %}\n  b\n\t{% endif %}\n  {{ 1 }}\n  {# c #}\nd\n\n",
    "a  {% if true %} b {% endif %} \n {%- if true -%} \n c \n {%- endif -%} \n {{- 1 -}} \n {#- c -#} \n d",
    "  {%+ if true +%}\na{% endif %}\n  {% if true %}  {% endif %}x {{ 1 }}  {% if true %}{% endif %}",
    "{% if true %}\r\na\r\n{% endif %}\r\nb\rc",
    "{{ 'a %}\n  {% b #}\nc -}\nd' }} -}\n  {- x",
    "a\n  {% raw %}\n{{ b }} {% if %}\n  {% endraw %}\nc",
    "{% if n == 1 %}a{% elif n == 2 %}b{% elif n == 3 %}c{% else %}d{% endif %}{% if 0 %}{{ 1 | unknown }}{% endif %}",
    "{% for i in l %}{{ loop.index, loop.index0, loop.revindex, loop.first, loop.last, loop.length, loop.previtem, loop.nextitem, loop.cycle('a', 'b') }}{% endfor %}",
    "{% for i in l if i > 1 %}{{ i }}{{ loop.last }}{% endfor %}{% for i in missing %}a{% else %}b{% endfor %}",
    "{% for k, (a, b) in [('k', 'xy')] %}{{ k, a, b }}{% endfor %}{% for k in d %}{{ k }}{% endfor %}{% for i in 1, 2 %}{{ i }}{% endfor %}",
    "{% for a, b in l %}{% endfor %}",
    "{% for i in range(9) %}{% if i == 1 %}{% continue %}{% elif i == 3 %}{% break %}{% endif %}{{ i }}{% endfor %}",
    "{% set a = 0 %}{% for i in l %}{{ a }}{% set a = a + i %}{{ a }}{% endfor %}{{ a }}{% if true %}{% set a = 5 %}{% endif %}{{ a }}{{ i }}",
    "{% set ns = namespace(a=0) %}{% for i in l %}{% set ns.a = ns.a + i %}{% endfor %}{{ ns.a }}{{ ns.b }}",
    "{% set d.a = 1 %}",
    "{% set a, b = 1, 2 %}{% set c | upper %} x{{ a }} {% endset %}{{ b, c }}{% with a = 5, z = a %}{{ a, z }}{% endwith %}{{ a }}",
    "{% macro m(a, b=a + 1, c=none) %}{{ a, b, c, late, i }}{% endmacro %}{% set late = 1 %}{% for i in [1] %}{{ m(1) }}{{ m(1, c=2) }}{{ m(b=2) }}{% endfor %}",
    "{% macro f(k) %}{% if k %}{{ k }}{{ f(k - 1) }}{% endif %}{% endmacro %}{{ f(3) | length }}{% macro v() %}{{ varargs, kwargs }}{% endmacro %}{{ v(1, a=2) }}",
    "{% macro m(a) %}[{{ caller(a) }}]{% endmacro %}{% call(b) m(4) %}{{ b, n }}{% endcall %}",
    "{% filter upper | trim %} a {% endfilter %}\n  {% generation %}\nb{% endgeneration %}\n {%- generation -%} c {%- endgeneration %}",
    "{% for i in l %}",
    "{% endif %}",
    "{{ 1 + }}",
    "{{ 'a }}",
    "{# a",
]


def rendered(source):
    try:
        return _compile_jinja_template(source).render(**json.loads(VARIABLES))
    except Exception:
        return None


sources = ["{{ " + expression + " }}" for expression in EXPRESSIONS] + TEMPLATES
cases = ",\n".join(json.dumps([source, rendered(source)]) for source in sources)
path = pathlib.Path(__file__).with_name("jinja.json")
path.write_text(f'{{"variables": {json.dumps(VARIABLES)},\n"cases": [\n{cases}\n]}}\n')
