// Numbers as Python and NumPy write them.

#include <ctype.h>
#include <locale.h>

typedef struct {
    const char *fill;
    char align, sign, grouping, type;  // as in a format specification, or 0
    int width, precision;  // which is negative if there is none
    bool is_alternate, hides_negative_zero;
} Format;

enum { NUMBER_BYTES = 400 };  // for a double in full, besides the digits that a precision asks for

static double round_to_half(double value) {
    int exponent;
    frexp(value, &exponent);
    double unit = ldexp(1, exponent < -13 ? -24 : exponent - 11);
    return nearbyint(value / unit) * unit;
}

static bool reads_back(uint64_t digits, int exponent, double value, int bits) {
    char text[48];
    sprintf(text, "%llue%d", (unsigned long long)digits, exponent);
    double read = bits == 32 ? strtof(text, NULL) : strtod(text, NULL);
    return (bits == 16 ? round_to_half(read) : read) == value;
}

// The fewest digits that identify a finite magnitude among floats of its width. Gives the exponent of the first.
static int shortest_digits(double value, int bits, char *text) {
    for (int places = 0;; places++) {
        sprintf(text, "%.*e", places, value);
        char *end = strchr(text, 'e');
        int exponent = atoi(end + 1) - places;
        uint64_t digits = 0;
        for (char *at = text; at < end; at++) digits = *at == '.' ? digits : 10 * digits + (*at - '0');
        // The gap above a power of two is the wider one, so the next decimal may do where the nearest does not.
        if (reads_back(digits, exponent, value, bits) || reads_back(++digits, exponent, value, bits)) {
            int length = sprintf(text, "%llu", (unsigned long long)digits);
            exponent += length - 1;
            while (length > 1 && text[length - 1] == '0') text[--length] = 0;
            return exponent;
        }
    }
}

// `str` of a magnitude, which has an exponent from `limit` on.
static void write_shortest(char *text, double value, int bits, double limit, bool needs_point) {
    char digits[32];
    if (!isfinite(value)) {
        strcpy(text, isnan(value) ? "nan" : "inf");
        return;
    }
    int exponent = shortest_digits(value, bits, digits), length = (int)strlen(digits);
    if (value && (value < 1e-4 || value >= limit)) {
        sprintf(text, "%c%s%se%+03d", *digits, length > 1 ? "." : "", digits + 1, exponent);
        return;
    }
    for (int place = exponent > 0 ? exponent : 0; place > exponent - length || place >= -needs_point; place--) {
        if (place == -1) *text++ = '.';
        *text++ = place <= exponent && place > exponent - length ? digits[exponent - place] : '0';
    }
    *text = 0;
}

static void repeat(FILE *out, const char *text, int count) {
    while (count-- > 0) fputs(text, out);
}

// The first `whole` characters of the body are digits that may be grouped.
static void put_padded(FILE *out, const Format *format, const char *prefix, const char *body, int whole) {
    int group = format->type && strchr("boxX", format->type) ? 4 : 3, digits = whole;
    int others = (int)(strlen(prefix) + strlen(body)) - whole;
    bool is_grouped = format->grouping && whole;
    if (is_grouped && format->align == '=' && !strcmp(format->fill, "0"))
        while (others + digits + (digits - 1) / group < format->width) digits++;
    int spare = format->width - others - digits - (is_grouped ? (digits - 1) / group : 0);
    int before = format->align == '>' ? spare : format->align == '^' ? spare / 2 : 0;
    repeat(out, format->fill, before);
    fputs(prefix, out);
    repeat(out, format->fill, format->align == '=' ? spare : 0);
    for (int left = digits; left > 0; left--) {
        if (is_grouped && left < digits && left % group == 0) fputc(format->grouping, out);
        fputc(left > whole ? '0' : body[whole - left], out);
    }
    fputs(body + whole, out);
    repeat(out, format->fill, format->align == '=' ? 0 : spare - before);
}

static const char *sign_of(const Format *format, bool is_negative) {
    return is_negative ? "-" : format->sign == '+' ? "+" : format->sign == ' ' ? " " : "";
}

static void put_integer(FILE *out, const Format *format, int64_t value, bool is_signed) {
    char prefix[4], body[65] = "", *first = body + 64, type = format->type;
    bool is_negative = is_signed && value < 0;
    unsigned base = type == 'b' ? 2 : type == 'o' ? 8 : type == 'x' || type == 'X' ? 16 : 10;
    uint64_t left = is_negative ? -(uint64_t)value : (uint64_t)value;
    do *--first = (type == 'X' ? "0123456789ABCDEF" : "0123456789abcdef")[left % base];
    while (left /= base);
    sprintf(prefix, format->is_alternate && base != 10 ? "%s0%c" : "%s", sign_of(format, is_negative), type);
    put_padded(out, format, prefix, first, (int)strlen(first));
}

// With a precision and no type: as `g`, but with a digit after the point, or else an exponent.
static void write_general(char *body, double size, int precision, bool is_alternate) {
    precision += !precision;
    sprintf(body, "%.*e", precision - 1, size);
    char *exponent = strchr(body, 'e');
    if (atoi(exponent + 1) == precision - 1) {
        char *end = exponent;
        while (!is_alternate && precision > 1 && end[-1] == '0') end--;
        memmove(end - (end[-1] == '.'), exponent, strlen(exponent) + 1);
    } else {
        sprintf(body, is_alternate ? "%#.*g" : "%.*g", precision, size);
        if (!strpbrk(body, ".e")) strcat(body, ".0");
    }
}

static void put_float(FILE *out, const Format *format, double value) {
    int precision = format->precision;
    char body[NUMBER_BYTES + (precision > 0 ? precision : 0)], type = format->type, conversion[8];
    double size = fabs(type == '%' ? value * 100 : value);
    if (type) {
        sprintf(conversion, type == '%' ? "%%%s.*f%%%%" : "%%%s.*%c", format->is_alternate ? "#" : "", type);
        sprintf(body, conversion, precision < 0 ? 6 : precision, size);
    } else if (precision < 0 || !isfinite(size)) {
        write_shortest(body, size, 64, 1e16, true);
    } else {
        write_general(body, size, precision, format->is_alternate);
    }
    if (format->is_alternate && isdigit(*body) && body[1] == 'e') {
        memmove(body + 2, body + 1, strlen(body));
        body[1] = '.';
    }
    bool is_negative = signbit(value) && !isnan(value) && !(format->hides_negative_zero && !strtod(body, NULL));
    put_padded(out, format, sign_of(format, is_negative), body, (int)strspn(body, "0123456789"));
}

// The rest make `str` of a number in `text`, for `put_text`.

static void write_real(char *text, double value, int bits, double limit, bool needs_point) {
    if (signbit(value) && !isnan(value)) *text++ = '-';
    write_shortest(text, fabs(value), bits, limit, needs_point);
}

static void write_complex(char *text, double real, double imag, int bits, double limit, bool needs_brackets) {
    bool shows_real = real != 0 || signbit(real);
    text = stpcpy(text, shows_real && needs_brackets ? "(" : "");
    if (shows_real) {
        write_real(text, real, bits, limit, false);
        if (!signbit(imag) || isnan(imag)) strcat(text, "+");
    }
    write_real(text + strlen(text), imag, bits, limit, false);
    strcat(text, shows_real && needs_brackets ? "j)" : "j");
}

static void put_text(FILE *out, const Format *format, const char *before, const char *text, const char *after) {
    char body[NUMBER_BYTES];
    int length = snprintf(body, sizeof body, "%s%s%s", before, text, after);
    if (format->precision >= 0 && format->precision < length) body[format->precision] = 0;
    put_padded(out, format, "", body, 0);
}

static void write_line(FILE *out, int number, const int64_t *values);

// The template of an exported `print` is only its number. A line is written in one piece, whatever the locale.
PRIVATE int32_t OWN(print)(const char *number, const char *classes, const int64_t *values) {
    (void)classes;
    char *line = NULL;
    size_t size = 0;
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    FILE *out = plain ? open_memstream(&line, &size) : NULL;
    if (out) {
        locale_t previous = uselocale(plain);
        write_line(out, atoi(number), values);
        uselocale(previous);
    }
    bool is_written = out && !fclose(out) && fwrite(line, 1, size, stdout) == size && !fflush(stdout);
    if (plain) freelocale(plain);
    free(line);
    return is_written ? STATUS_OK : STATUS_INTERRUPTED;
}
