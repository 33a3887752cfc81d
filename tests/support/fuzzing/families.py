"""Small regular kernels, such as the CPU's transformations aim at. Some are bent so that those are illegal."""

import numpy as np
from processors import ARCHITECTURES

from fuzzing.draft import Draft
from fuzzing.scalars import kind_of
from fuzzing.statements import indented

_DTYPES = {
    **{(np.float64,): 6, (np.float32,): 6, (np.int64,): 4, (np.int32,): 4, (np.int16,): 1, (np.uint8,): 2},
    **{(np.float32, np.float64): 2, (np.int32, np.int64): 1, (np.int8, np.int32): 1, (np.float16,): 1},
}
_CACHES = {"first_cache": (1 << 10, 1 << 15), "second_cache": (1 << 12, 1 << 14), "last_cache": (1 << 9,)}


class Families(Draft):
    def __init__(self, choices):
        super().__init__(choices)
        self.dtypes = choices.weighted(_DTYPES)
        self.processor = {"arch": choices.pick(ARCHITECTURES[:1] + ARCHITECTURES)}
        self.processor |= {name: choices.pick(options) for name, options in _CACHES.items()}
        self._is_float = kind_of(self.dtypes[0]) == "f"

    def body(self):
        families = (self._short_rows, self._walk, self._transpose, self._scratch, self._stencil, self._pivot)
        others = (self._record, self._window, self._shift, self._division, self._contraction, self._fill)
        return self.choices.pick(
            (*families, *others, self._stencil, self._totals, self._filter, self._contraction, self._short_rows)
        )()

    def _input(self, *extents):
        return self.new_array(extents).name

    def _output(self, *extents):
        array = self.new_array(extents)
        self.written.add(array)
        return array.name

    def _bent(self, usual, *others, percent=15):
        return self.choices.pick(others) if self.choices.chance(percent) else usual

    def _loop(self, name, bounds, body, parallel=40):
        over = "kdsl.parallel" if self.choices.chance(parallel) else "range"
        return [f"for {name} in {over}({bounds}):", *indented(body)]

    def _mix(self, *terms):
        """Floats stay small and seldom round, however often this is repeated."""
        forms = ("{} + {}", "{} - {}", "max({}, {})", "min({}, {})", "{} + 2 * {}")
        forms += ("({0} if {1} > 1 else {1})",) if self._is_float else ("{} ^ {}", "{} * {}")
        first, *rest = terms
        for term in rest:
            first = f"({self.choices.pick(forms).format(first, term)})"
        return first

    def _guarded(self, value, lines):
        """Sometimes under a mask, or after something that may fail."""
        stop = self.choices.pick((f"assert {value} < 1000", "assert i + 1 < n", f"if {value} == 2: continue"))
        return self._bent(lines, [f"if {value} > 0:", *indented(lines)], [stop, *lines], percent=20)

    def _short_rows(self):
        choose, length = self.choices, self.choices.pick((2, 3, 4, self.choices.between(2, 16)))
        self.size_ranges = {"n": (1024 // length, 1024 // length + 70)}
        is_flat = choose.chance(30)
        extents = [f"{length} * n"] if is_flat else ["n", str(length)]
        out = self._output(*extents)
        x = self._bent(self._input(*extents), out, percent=30)
        chosen = self.new_array(["n"], np.int64, points_into="n", holds="indices").name
        rows = self._bent("i", "n - 1 - i", "i - 1", "i // 2", f"{chosen}[i]", percent=30)

        def at(array, row, column):
            return f"{array}[{length} * ({row}) + {column}]" if is_flat else f"{array}[{row}, {column}]"

        if choose.chance(40):
            other = at(x, rows, choose.pick((0, length - 1, f"{length - 1} - j")))
            lines = self._loop("j", length, [f"{at(out, 'i', 'j')} = {self._mix(at(x, rows, 'j'), other)}"], 0)
        else:
            lines = []
            for column in self._bent(list, choose.shuffled, percent=40)(range(choose.below(2), length))[:6]:
                reads = [at(self._bent(x, out), rows if x != out else "i", choose.below(length)) for _ in range(2)]
                store = [f"{at(out, 'i', self._bent(column, 0, percent=5))} = {self._mix(*reads)}"]
                lines += self._bent(store, self._guarded(reads[0], store))
        return self._loop("i", "n", lines)

    def _walk(self):
        self.size_ranges = {"n": (4, 40), "m": (10, self.choices.pick((40, 150))), "p": (1, 3)}
        out, total = self._output("n", "m"), self._output("n")
        x = self._bent(self._input("n", "m"), out, percent=30)
        read = f"{x}[{self._bent('i', 'n - 1 - i', 'i - 1', 0)}, {self._bent('j', 'j - 1', 'j + 1', 'm - 1 - j')}]"
        extra = self._bent(
            "1", f"{out}[i, j - 1]", f"{self._input('m')}[j]", f"{out}[i, j]", f"{out}[i, 3]", percent=50
        )
        update, store = f"s = {self._mix('s', read, extra)}", f"{out}[i, {self._bent('j', 'j - 1', 'j + 1')}] = s"
        step = self._bent([update, store], [store, update], [update], [update, store, f"s = s - {read}"], percent=45)
        walk = self._loop(
            "j", self._bent("1, m - 1", "1, m", "i % 3, m - 1", "m - 2, 0, -1"), self._guarded("s", step), 0
        )
        walk = self._bent(walk, self._loop("r", "p", walk, 0), [*walk, *walk], percent=35)
        return self._loop("i", "n", [f"s = {total}[i]", *walk, f"{total}[i] = s"])

    def _transpose(self):
        self.size_ranges = {"n": (8, 70), "m": (8, 70)}
        out, x = self._output("m", "n"), self._input("n", "m")
        read = self._bent(f"{x}[i, j]", f"{x}[i - 1, j]", f"{x}[i, j - 1]", f"{out}[i % m, j % n]")
        value = self._bent(read, self._mix(read, f"{out}[j, i]"), self._mix(read, f"{x}[i, 0]"), percent=50)
        (outer, first), (inner, second) = self.choices.shuffled([("i", "n"), ("j", "m")])
        store = self._guarded(read, [f"{out}[j, i] = {value}"])
        return self._loop(outer, first, self._loop(inner, self._bent(second, f"1, {second}"), store))

    def _scratch(self):
        self.size_ranges = {"n": (8, 40), "m": (2, 9), "p": (1, 6)}
        x, y, out = self._input("n", "m"), self._input("p"), self._output("n")
        size, dtype = self._bent("m", "m + i % 2", "9", percent=25), f"np.{self.dtypes[-1].__name__}"
        make = [f"u = np.zeros({size}, {dtype})", f"v = np.ones({size}, {dtype})"]
        place = self._bent("j", "(i + j) % m", "j + i // 30")
        update = f"v[j] = {self._mix('v[j - 1]', f'u[{place}]', f'{x}[i, j]', f'{y}[r]')}"
        swap = self._bent(["u, v = v, u"], [], [f"if {x}[i, 0] > 0: u, v = v, u"], ["if r % 2: u = v"], percent=40)
        sweep = self._loop("j", self._bent("1, m", "m", "1, min(i, m)"), self._guarded(f"{x}[i, j]", [update]), 0)
        steps = self._loop("r", self._bent("p", "i % p"), [*sweep, *swap], 0)
        finish = f"{out}[i] = u[m - 1] + v[{self._bent(1, 'i % m', 'len(u) - 1', percent=40)}]"
        return self._loop("i", "n", [*make, *steps, finish], 70)

    def _stencil(self):
        choose, is_line = self.choices, self.choices.chance(25)
        self.size_ranges = {"n": (4500, 6000), "p": (2, 3)} if is_line else {"n": (200, 450), "m": (3, 4), "p": (2, 5)}
        extents = ["n"] if is_line else ["n", "m + 17"]
        self.dtypes = self.dtypes[:1]  # as the arrays are swapped
        first, second = self._output(*extents), self._output(*extents)
        lines, reach = [], choose.pick((1, 1, 2, 3))
        for target, source in (("v", "u"), self._bent(("u", "v"), ("v", "u"), ("u", "u")))[: choose.between(1, 2)]:

            def at(array, row):
                return f"{array}[{row}]" if is_line else f"{array}[{row}, {choose.pick(('j', 'j - 1'))}]"

            rows = [f"i + {choose.between(-reach, reach)}", f"i - {reach}", f"i + {choose.between(0, reach)}"]
            rows[0] = self._bent(rows[0], "0", "n - 1 - i", "i + t % 2", percent=10)
            value = self._mix(*(at(source, row) for row in rows), self._bent("1", "t", "w", percent=40))
            store = [f"{target}[{self._bent('i', 'i + 1', 'i - 1')}{', j' * (not is_line)}] = {value}"]
            store = self._bent(store, ["if (i + t) % 2:", *indented(store)], percent=10)
            bounds = self._bent(f"{reach}, n - {reach}", f"{reach + 30}, n - 9", f"{reach}, n // 2", "t + 3, n - 3")
            lines += self._loop("i", bounds, store if is_line else self._loop("j", "1, m", store, 0))
        swap = self._bent(["u, v = v, u"], [], ["u, v = v[::-1], u"], ["u = v"], percent=35)
        steps = self._loop("t", self._bent("p", "2, p + 1", "0, 2 * p, 2"), [*lines, *swap, "w = 1 - w"], 0)
        return [f"u, v, w = {first}, {second}, 0", *steps, "return u, w"]

    def _pivot(self):
        self.size_ranges = {"n": (2, 4), "m": (17, 40)}
        d, k = self._output("m", "m"), self._bent("k", "k - 1", "k + 1", "m - 1 - k", "-1", percent=30)
        reads = [f"{d}[i, j]", f"{d}[i, {k}]", f"{d}[{self._bent(k, 'k', 0)}, {self._bent('j', 'j - 1', k)}]"]
        update = self._guarded(reads[1], [f"{d}[i, j] = {self._mix(*reads)}"])
        columns = self._loop("j", self._bent("m", "k + 1, m", "k", "5, m - 1", "0, m, 2", percent=40), update, 0)
        return self._loop("k", "0, m, m // n", self._loop("i", self._bent("m", "3, m", "k + 1, m"), columns, 0), 0)

    def _record(self):
        self.size_ranges = {"n": (30, 300)}
        x, out = self._output("n"), self._output("n")
        value = self._bent(f"{x}[i]", f"{x}[i] - {x}[i - 1]", f"abs({x}[i])", f"{x}[n - 1 - i]", f"{x}[i - at % 2]")
        also = self._bent("at = i", f"{out}[at] = best; at += 1", f"{x}[min(i + 2, n - 1)] += 1", percent=40)
        test = f"{value} {self.choices.pick(('>', '<', '>=', '!='))} best"
        test = self._bent(test, f"not {test}", f"{test} and i > at + 3", f"{test} or {out}[i] == 2", percent=30)
        search = [f"if {test}:", f"    best = {value}", f"    {also}"]
        extreme = f"best = {self.choices.pick(('max', 'min'))}({', '.join(self.choices.shuffled(['best', value]))})"
        search = self._bent(search, [f"if {test}: at = i", extreme], [extreme, f"if {test}: at = i"], percent=40)
        return [f"best, at = {x}[0], 0", *self._loop("i", "1, n", search, 0), "return best, at"]

    def _window(self):
        self.size_ranges = {"n": (20, 150), "p": (0, 12)}
        x, out, reach = self._input("n"), self._output("n"), self.choices.pick(("p", "p", "2", "7"))
        lower = self._bent(f"max(i - {reach}, 0)", f"i - {reach}", "i", f"max(i - {reach}, 3)", percent=30)
        upper = self._bent(f"min(i + {reach} + 1, n)", f"i + {reach}", "i + 1", f"min(i + {reach}, n - 2)", percent=30)
        term = self._bent(f"{x}[j]", f"{x}[j] * {self._input('2 * p + 15')}[j - i + {reach}]", "j", percent=40)
        step = self._bent(f"s = {self._mix('s', term)}", f"{out}[j] += {x}[i]", f"s += {term}", percent=50)
        window = self._loop("j", f"{lower}, {upper}", self._guarded(f"{x}[i]", [step]), 0)
        return self._loop("i", "n", [f"s = {x}[i]", *window, *[f"{out}[i] = s"] * step.startswith("s")])

    def _shift(self):
        self.size_ranges, choose = {"n": (40, 150), "m": (1, 5)}, self.choices
        rows = ["m"] * choose.chance(35)
        arrays, flags = [self._output(*rows, "n"), self._output(*rows, "n")], self._input("n")

        def element(*offsets):
            return f"{choose.pick(arrays)}[{'r, ' * len(rows)}i + {choose.pick(offsets)}]"

        def assignment():
            return f"{element(0, 0, 0, 1, -1)} = {self._mix(element(0, 1, 1, 2, -1), self._bent('1', element(0, 2)))}"

        def statement():
            branch = [f"if {self._bent(f'{flags}[i]', element(0, 1))} > 0:", f"    {assignment()}"]
            return choose.pick(([assignment()], branch, *[[*branch, "else:", f"    {assignment()}"]] * 2))

        lines = [line for _ in range(choose.between(1, 2)) for line in statement()]
        lines = self._loop("i", self._bent("1, n - 2", "n - 3, 0, -1", "1, n - 2, 2", "n"), lines, 0)
        return self._loop("r", "m", lines) if rows else lines

    def _division(self):
        self.size_ranges, choose = {"n": (40, 150)}, self.choices
        self.dtypes = [choose.pick((np.int64, np.int64, np.uint64, np.int32, np.uint32))]
        x, y, out = self._input("n"), self._input("n"), self._output("n")
        top = self.dtypes[0](0).itemsize * 8
        dividend = f"({x}[i] << {choose.between(0, top - 4)}) - {y}[i]"
        divisor = choose.pick((f"({y}[i] << {choose.below(top - 4)} | 1)", f"{y}[i]", f"{y}[0]", "7", "1000003"))
        value = f"({dividend}) {choose.pick(('//', '%'))} {divisor}"
        far = choose.pick((0, 2**30 - 50, 2**31 - 50, -(2**31) - 50, 2**53 - 50, 2**63 - 200))
        converted = (f"np.float32({dividend}) > 5e6", f"int(({dividend}) * 0.75) % 99", f"float(i + {far}) % 8")
        return self._loop(
            "i", "n", self._guarded(f"{y}[i]", [f"{out}[i] = {self._bent(value, *converted, percent=35)}"])
        )

    def _contraction(self):
        choose = self.choices
        self.size_ranges = dict(zip("nmp", choose.shuffled([(1, 9), (17, 40), (13, 45)]), strict=True))
        shapes = [choose.shuffled(axes) for axes in ("ik", "kj")] + [self._bent("ij", "ji")]
        a, b, c = (
            f"{make(*('nmp'['ijk'.index(axis)] for axis in axes))}[{', '.join(axes)}]"
            for make, axes in zip((self._input, self._input, self._output), shapes, strict=True)
        )
        b = self._bent(b, b.replace("k", "k - 1"), b.replace("j", "m - 1 - j"), c.replace("i", "k % n"), "(j - k)")
        term = self._bent(f"{a} * {b}", f"abs({a} - {b})", f"({a} + i) * {b}", f"({b} if {a} > 0 else {a})", percent=35)
        step = self._bent("{0} += {1}", "{0} = min({0}, {1})", "{0} -= {1}", "{0} = {1} - {0}", percent=30)
        bounds = {"i": self._bent("n", "1, n"), "j": self._bent("m", "2, m - 1", "i, m"), "k": self._bent("p", "1, p")}
        if choose.chance(50):
            depth = self._loop("k", self._bent(bounds["k"], "min(i, p)"), self._guarded(a, [step.format("s", term)]), 0)
            finish = self._bent(f"{c} = s", f"{c} += s", f"if s > 0: {c} = s", f"{c} = max(s, s - s)", percent=40)
            lines, order = [f"s = {self._bent(f'{c} * 0', c, percent=40)}", *depth, finish], "ij"
        else:
            lines, order = [step.format(c, term)], "ijk" if "i" in bounds["j"] else choose.shuffled("ijk")
        for name in reversed(order):
            lines = self._loop(name, bounds[name], lines, 40 * (name != "k"))
        return lines

    def _totals(self):
        self.size_ranges, choose = {"n": (5, 90), "m": (10, 70)}, self.choices
        x, w, out = self.new_array(choose.shuffled("nm")), self._input("m", "2"), self._output("n")
        read = f"{x.name}[{', '.join({'n': 'i', 'm': 'k'}[extent] for extent in x.extents)}]"
        weight = self._bent(f"{w}[k, 0]", f"{w}[k - 1, 1]", f"{out}[k % n]", "k % 3", percent=30)
        term, start = self._bent(f"{read} * {weight}", read, f"abs({read} - {weight})", percent=40), f"{out}[i]"
        if not self._is_float and choose.chance(50):
            term, start = f"int({term}) % {choose.pick((2, 256, 65536))}", "i"
        step = self._bent(f"s += {term}", f"s -= {term}", f"s = max(s, {term})", f"s = {term} - s", percent=30)
        depth = self._loop("k", self._bent("m", "2, m - 1", "min(i, m)"), self._guarded(read, [step]), 0)
        return self._loop("i", self._bent("n", "1, n"), [f"s = {start}", *depth, f"{out}[i] = s % 100"])

    def _filter(self):
        self.size_ranges = {"n": (2, 7), "m": (10, 50), "p": (1, 4)}
        x, w, out = self._input("n + p", "m + p"), self._input("p", "p"), self._output("n", "m")
        row = self._bent("i + u", "i + p - u", "i - u", "u", "i + v", percent=40)
        term = f"{self._bent(x, out, percent=5)}[{row}, {self._bent('j + v', 'j + p - v', 'j')}] * {w}[u, v]"
        step = self._bent(f"s += {term}", f"s = {self._mix('s', term)}", f"s = {term} - s", percent=30)
        lines = self._guarded(f"{w}[u, v]", [step])
        for name in self._bent("vu", "uv"):
            lines = self._loop(name, self._bent("p", "1, p"), lines, 0)
        return self._loop("i", "n", self._loop("j", "m", [f"s = {x}[i, j]", *lines, f"{out}[i, j] = s"]))

    def _fill(self):
        self.size_ranges = {"n": (2, 5), "m": (130, 700)}
        x, lines = self._input("n", "m"), []
        for _ in range(self.choices.between(1, 2)):
            place = f"{self._output('n', 'm')}[{self._bent('i', 'n - 1 - i')}, j + {self.choices.between(-1, 1)}]"
            lines.append(f"{place} = {self._mix(f'{x}[i, j - 1]', self._bent(f'{x}[i, j + 1]', 'j % 5', place))}")
        return self._loop("i", "n", self._loop("j", "1, m - 1", self._guarded(f"{x}[i, j]", lines)))
