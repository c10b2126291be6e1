/* The `main` of a standalone executable: reads arguments, calls the function, gives its results.
 *
 * The build writes `program.inc`, which describes one function in the types declared here.
 */
#define _POSIX_C_SOURCE 200809L
#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MAX_RANK = 64, FAILED = 1, MISUSED = 2 };

typedef struct {
    char kind; /* as in NumPy: b, i, u, f or c */
    int size;
} dtype;

typedef struct {
    const char *name;
    const char *signature;
    dtype type;
    int rank;
    const int64_t *shape; /* a size; or -1 - k for the named size k; or, for a result, any if < 0 */
    int is_changed;
} slot;

typedef struct {
    void *data;
    int64_t shape[MAX_RANK];
} value;

#include "program.inc"

static const char *program = "program";
static const slot *reading; /* the argument that an error is about */
static const char *reading_from;

static void fail(int status, const char *format, ...) {
    va_list details;
    fflush(stdout);
    fprintf(stderr, "%s: ", program);
    if (reading) fprintf(stderr, "argument `%s` (%s): ", reading->name, reading_from);
    va_start(details, format);
    vfprintf(stderr, format, details);
    va_end(details);
    fputc('\n', stderr);
    _Exit(status);
}

static void *resized(void *memory, size_t bytes) {
    memory = realloc(memory, bytes ? bytes : 1);
    if (!memory) fail(FAILED, "out of memory");
    return memory;
}

/* Sizes come from files, so their product may overflow. Gives -1 then. */
static int64_t bytes_in(dtype type, int rank, const int64_t *shape) {
    int64_t total = type.size, is_empty = 0;
    for (int axis = 0; axis < rank; axis++) {
        is_empty |= !shape[axis];
        if (shape[axis] && total > PTRDIFF_MAX / shape[axis]) return -1;
        total *= shape[axis] ? shape[axis] : 1;
    }
    return is_empty ? 0 : total;
}

static const char *name_of(dtype type, char *name) {
    const char *kinds = "iufc", *words[] = {"int", "uint", "float", "complex"};
    if (type.kind == 'b') return "bool";
    sprintf(name, "%s%d", words[strchr(kinds, type.kind) - kinds], 8 * type.size);
    return name;
}

/* Numbers */

typedef struct {
    int is_whole, is_negative;
    uint64_t magnitude;
    double real, imag;
} number;

static int part_size(dtype type) { return type.kind == 'c' ? type.size / 2 : type.size; }

/* NumPy's `can_cast(from, to, "safe")`. */
static int is_safe(dtype from, dtype to) {
    const char *kinds = "buifc";
    if (strchr(kinds, from.kind) > strchr(kinds, to.kind)) return 0;
    if (from.kind == 'b' || from.kind == to.kind || from.kind == 'f')
        return part_size(from) <= part_size(to);
    return from.size < part_size(to) || (to.kind != 'i' && part_size(to) == 8);
}

static double read_real(const unsigned char *bytes, int size) {
    float single;
    double wide;
    if (size == 8) return memcpy(&wide, bytes, 8), wide;
    if (size == 4) return memcpy(&single, bytes, 4), single;
    int field = bytes[1] >> 2 & 31, fraction = (bytes[1] & 3) << 8 | bytes[0];
    wide = ldexp(fraction + (field ? 1024 : 0), (field ? field : 1) - 25);
    wide = field < 31 ? wide : fraction ? NAN : INFINITY;
    return bytes[1] & 128 ? -wide : wide;
}

static void write_real(unsigned char *bytes, int size, double real) {
    float single = (float)real;
    int exponent;
    if (size > 2) {
        memcpy(bytes, size == 8 ? (void *)&real : (void *)&single, size);
        return;
    }
    frexp(real, &exponent);
    exponent = exponent < -13 || real == 0 ? -13 : exponent;
    unsigned half = isnan(real) ? 0x7E00 : 0x7C00;
    if (fabs(real) < 65520) half = ((exponent + 13) << 10) + (int)rint(ldexp(fabs(real), 11 - exponent));
    bytes[0] = half & 255;
    bytes[1] = half >> 8 | (signbit(real) ? 128 : 0);
}

static number read_number(const unsigned char *bytes, dtype type) {
    number found = {0};
    if (type.kind == 'f' || type.kind == 'c') {
        found.real = read_real(bytes, part_size(type));
        found.imag = type.kind == 'c' ? read_real(bytes + type.size / 2, type.size / 2) : 0;
        return found;
    }
    found.is_whole = 1;
    found.is_negative = type.kind == 'i' && bytes[type.size - 1] & 128;
    found.magnitude = found.is_negative ? UINT64_MAX : 0;
    memcpy(&found.magnitude, bytes, type.size);
    found.magnitude = found.is_negative ? -found.magnitude : found.magnitude;
    found.magnitude = type.kind == 'b' ? !!found.magnitude : found.magnitude;
    found.real = found.is_negative ? -(double)found.magnitude : (double)found.magnitude;
    return found;
}

static void write_number(unsigned char *bytes, dtype type, number given) {
    uint64_t bits = given.is_negative ? -given.magnitude : given.magnitude;
    if (type.kind != 'f' && type.kind != 'c') {
        memcpy(bytes, &bits, type.size);
        return;
    }
    if (given.is_whole && (fabs(given.real) >= 0x1p64 || (uint64_t)fabs(given.real) != given.magnitude))
        fail(MISUSED, "it holds an integer that a float cannot hold exactly");
    write_real(bytes, part_size(type), given.real);
    if (type.kind == 'c') write_real(bytes + type.size / 2, type.size / 2, given.imag);
}

/* Reads 25 or 2.5e3 exactly, and sets `errno` if it is too large. Gives 0 for other text. */
static int parse_whole(const char *text, uint64_t *magnitude) {
    int whole = strspn(text, "0123456789"), has_point = text[whole] == '.';
    int count = whole + strspn(text + whole + has_point, "0123456789");
    const char *rest = text + count + has_point;
    char *end = (char *)text + whole;
    long power = 0;
    if ((*rest == 'e' || *rest == 'E') && strspn(rest + 1, "+-0123456789")) power = strtol(rest + 1, &end, 10);
    if (!count || *end) return 0;
    errno = 0;
    /* Twenty zeros after the digits make any number but 0 too large. */
    for (int place = 0; place < count + 20; place++) {
        unsigned digit = place < count ? text[place + (place >= whole)] - '0' : 0;
        if (place - whole >= power && digit) fail(MISUSED, "it is not a whole number");
        if (place - whole >= power) continue;
        if (*magnitude > (UINT64_MAX - digit) / 10) errno = ERANGE;
        *magnitude = 10 * *magnitude + digit;
    }
    return 1;
}

static number parse_literal(const char *text, dtype type) {
    number found = {0};
    char *end, name[16];
    int is_true = !strcmp(text, "True") || !strcmp(text, "true");
    if (type.kind == 'b' && (is_true || !strcmp(text, "False") || !strcmp(text, "false"))) {
        found.magnitude = is_true;
        return found;
    }
    if (type.kind == 'f' || type.kind == 'c') {
        int has_brackets = type.kind == 'c' && *text == '(';
        found.real = strtod(text + has_brackets, &end);
        if (type.kind == 'c' && end > text + has_brackets && *end == 'j') {
            found.imag = found.real, found.real = 0, end++;
        } else if (type.kind == 'c' && (*end == '+' || *end == '-')) {
            char *sign = end;
            found.imag = strtod(sign, &end);
            end = *end == 'j' && end > sign ? end + 1 : sign;
        }
        if (end > text + has_brackets && !strcmp(end, has_brackets ? ")" : "")) return found;
    } else {
        const char *digits = text + (*text == '-' || *text == '+');
        int bits = type.kind == 'b' ? 1 : 8 * type.size - (type.kind == 'i');
        if (parse_whole(digits, &found.magnitude)) {
            found.is_negative = *text == '-' && found.magnitude;
            if (errno || (found.is_negative && type.kind != 'i') ||
                found.magnitude - found.is_negative > UINT64_MAX >> (64 - bits))
                fail(MISUSED, "it is out of range for %s", name_of(type, name));
            return found;
        }
    }
    fail(MISUSED, "it is not a literal of type %s", name_of(type, name));
    return found;
}

/* The .npy format */

typedef struct {
    dtype type;
    int is_swapped, is_fortran, rank;
    int64_t shape[MAX_RANK];
} npy_header;

static void damaged(void) { fail(MISUSED, "the header of this .npy file is damaged"); }

/* Skips white space, and then a word if that comes next. */
static int accept(const char **at, const char *word) {
    *at += strspn(*at, " \t\r\n");
    if (strncmp(*at, word, strlen(word))) return 0;
    *at += strlen(word);
    return 1;
}

static int accept_string(const char **at, char *string, size_t room) {
    const char *quote = accept(at, "'") ? "'" : accept(at, "\"") ? "\"" : NULL;
    size_t length = quote ? strcspn(*at, quote) : room;
    if (length >= room || !(*at)[length]) return 0;
    memcpy(string, *at, length);
    string[length] = 0;
    *at += length + 1;
    return 1;
}

static void parse_dtype(const char **at, npy_header *header) {
    static const char *known = " b1 i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16 ";
    char descr[32], spaced[36];
    if (accept(at, "[")) fail(MISUSED, "it holds records, not numbers");
    if (!accept_string(at, descr, sizeof descr)) damaged();
    const char *code = descr + (*descr && strchr("<>|=", *descr));
    sprintf(spaced, " %s ", code);
    if (strchr(code, ' ') || !strstr(known, spaced)) fail(MISUSED, "its dtype is not a supported number");
    header->type = (dtype){*code, atoi(code + 1)};
    header->is_swapped = *descr == '>';
}

static void parse_shape(const char **at, npy_header *header) {
    int has_comma = 0;
    header->rank = 0;
    if (!accept(at, "(")) damaged();
    while (!accept(at, ")")) {
        char *end;
        if (header->rank == MAX_RANK || (header->rank && !has_comma) || **at < '0' || **at > '9') damaged();
        header->shape[header->rank++] = strtoll(*at, &end, 10);
        *at = end + (*end == 'L');
        has_comma = accept(at, ",");
    }
    if (header->rank == 1 && !has_comma) damaged();
}

static npy_header parse_header(const char *at) {
    npy_header header = {0};
    int seen = 0;
    if (!accept(&at, "{")) damaged();
    for (int may_go_on = 1; !accept(&at, "}"); may_go_on = accept(&at, ",")) {
        char key[16];
        if (!may_go_on || !accept_string(&at, key, sizeof key) || !accept(&at, ":")) damaged();
        if (!strcmp(key, "descr")) {
            parse_dtype(&at, &header), seen |= 1;
        } else if (!strcmp(key, "shape")) {
            parse_shape(&at, &header), seen |= 2;
        } else if (!strcmp(key, "fortran_order")) {
            header.is_fortran = accept(&at, "True"), seen |= 4;
            if (!header.is_fortran && !accept(&at, "False")) damaged();
        } else {
            damaged();
        }
    }
    if (seen != 7 || !accept(&at, "") || *at) damaged();
    return header;
}

/* The memory grows with what is read, as a damaged file may claim any length. It ends in a 0. */
static unsigned char *read_bytes(FILE *file, uint64_t wanted, const char *what) {
    unsigned char *bytes = resized(NULL, 1);
    size_t length = 0;
    while (length < wanted) {
        size_t more = wanted - length < length + 65536 ? wanted - length : length + 65536;
        bytes = resized(bytes, length + more + 1);
        size_t found = fread(bytes + length, 1, more, file);
        length += found;
        if (ferror(file)) fail(MISUSED, "cannot read it: %s", strerror(errno));
        if (found < more)
            fail(MISUSED, "the file is truncated: its %s has %llu of %llu bytes", what,
                 (unsigned long long)length, (unsigned long long)wanted);
    }
    bytes[length] = 0;
    return bytes;
}

static npy_header read_header(FILE *file) {
    unsigned char start[8] = {0};
    uint32_t length = 0;
    size_t found = fread(start, 1, 8, file);
    if (ferror(file)) fail(MISUSED, "cannot read it: %s", strerror(errno));
    if (memcmp(start, "\x93NUMPY", found < 6 ? found : 6)) fail(MISUSED, "it is not a .npy file");
    if (found < 8) fail(MISUSED, "the file is truncated: it has no header");
    if (start[6] < 1 || start[6] > 3 || start[7])
        fail(MISUSED, "version %d.%d of the .npy format is unknown", start[6], start[7]);
    unsigned char *bytes = read_bytes(file, start[6] == 1 ? 2 : 4, "header's length");
    memcpy(&length, bytes, start[6] == 1 ? 2 : 4);
    free(bytes);
    char *text = (char *)read_bytes(file, length, "header");
    if (strlen(text) != length) damaged();
    npy_header header = parse_header(text);
    free(text);
    return header;
}

/* The elements in C order, in the machine's byte order, and in another dtype. */
static void *converted(unsigned char *source, const npy_header *header, dtype type, int64_t count) {
    int size = header->type.size, part = part_size(header->type);
    int is_same = type.kind == header->type.kind && type.size == size;
    for (int64_t start = 0; header->is_swapped && start < count * size; start += part) {
        for (unsigned char *a = source + start, *b = a + part - 1, kept; a < b; a++, b--)
            kept = *a, *a = *b, *b = kept;
    }
    if (is_same && !header->is_fortran) return source;
    if (bytes_in(type, header->rank, header->shape) < 0) fail(FAILED, "out of memory");
    unsigned char *target = resized(NULL, count * type.size);
    for (int64_t position = 0; position < count; position++) {
        int64_t place = header->is_fortran ? 0 : position, rest = position;
        for (int axis = 0; header->is_fortran && axis < header->rank; axis++) {
            place = place * header->shape[axis] + rest % header->shape[axis];
            rest /= header->shape[axis];
        }
        if (is_same) memcpy(target + place * size, source + position * size, size);
        else write_number(target + place * type.size, type, read_number(source + position * size, header->type));
    }
    free(source);
    return target;
}

static void check_shape(const slot *argument, const npy_header *header, int64_t *sizes) {
    static const char *set_by[SIZE_COUNT + 1];
    if (header->rank != argument->rank)
        fail(MISUSED, "it has rank %d, but %s has rank %d", header->rank, argument->signature, argument->rank);
    for (int axis = 0; axis < header->rank; axis++) {
        long long found = header->shape[axis], wanted = argument->shape[axis], named = -1 - wanted;
        if (wanted >= 0 && found != wanted)
            fail(MISUSED, "axis %d has size %lld, but %s needs %lld", axis, found, argument->signature, wanted);
        if (wanted < 0 && !set_by[named]) set_by[named] = argument->name, sizes[named] = found;
        if (wanted < 0 && found != sizes[named])
            fail(MISUSED, "axis %d has size %lld, but %s is %lld in `%s`", axis, found,
                 size_names[named], (long long)sizes[named], set_by[named]);
    }
}

static value read_argument(const slot *argument, const char *text, int64_t *sizes) {
    value result = {0};
    char from[16], to[16];
    size_t length = strlen(text);
    reading = argument, reading_from = text;
    if (!argument->rank && (length < 4 || strcmp(text + length - 4, ".npy"))) {
        result.data = resized(NULL, argument->type.size);
        write_number(result.data, argument->type, parse_literal(text, argument->type));
    } else {
        FILE *file = fopen(text, "rb");
        if (!file) fail(MISUSED, "cannot open it: %s", strerror(errno));
        npy_header header = read_header(file);
        check_shape(argument, &header, sizes);
        const char *has = name_of(header.type, from), *needs = name_of(argument->type, to);
        int is_rounded = !strcmp(has, "float64") && !strcmp(needs, "float32");
        if (!is_rounded && !is_safe(header.type, argument->type))
            fail(MISUSED, "its dtype %s cannot be converted safely to %s", has, needs);
        int64_t bytes = bytes_in(header.type, header.rank, header.shape);
        if (bytes < 0) fail(MISUSED, "its shape is too large");
        result.data = converted(read_bytes(file, bytes, "data"), &header, argument->type, bytes / header.type.size);
        memcpy(result.shape, header.shape, sizeof header.shape);
        fclose(file);
        if (is_rounded)
            fprintf(stderr, "%s: note: argument `%s` (%s) is rounded from float64 to float32\n", program,
                    argument->name, text);
    }
    reading = NULL;
    return result;
}

static void write_npy(const char *folder, const slot *described, const value *array) {
    char header[128 + 22 * MAX_RANK], *path = resized(NULL, strlen(folder) + strlen(described->name) + 6);
    dtype type = described->type;
    int length = 10;
    length += sprintf(header + length, "{'descr': '%c%c%d', 'fortran_order': False, 'shape': (",
                      type.size == 1 ? '|' : '<', type.kind, type.size);
    for (int axis = 0; axis < described->rank; axis++)
        length += sprintf(header + length, "%lld, ", (long long)array->shape[axis]);
    length += sprintf(header + length, "), }");
    length += sprintf(header + length, "%*s\n", 63 - length % 64, "");
    memcpy(header, "\x93NUMPY\1\0", 8);
    header[8] = (char)((length - 10) & 255), header[9] = (char)((length - 10) >> 8);
    sprintf(path, "%s/%s.npy", folder, described->name);
    size_t bytes = bytes_in(type, described->rank, array->shape);
    FILE *file = fopen(path, "wb");
    if (!file || !fwrite(header, length, 1, file) || fwrite(array->data, 1, bytes, file) != bytes || fclose(file))
        fail(FAILED, "cannot write %s: %s", path, strerror(errno));
    free(path);
}

static void make_folders(const char *folder) {
    struct stat found;
    char *path = strcpy(resized(NULL, strlen(folder) + 1), folder);
    for (char *slash = path; *slash && (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = 0;
        mkdir(path, 0777);
    }
    free(path);
    if (mkdir(folder, 0777)) {
        int cause = errno;
        if (stat(folder, &found) || !S_ISDIR(found.st_mode))
            fail(FAILED, "cannot make the folder %s: %s", folder, strerror(cause));
    }
}

/* The command line */

static void usage(FILE *stream) {
    fprintf(stream, "usage: %s [--out DIR]", program);
    for (int n = 0; n < ARGUMENT_COUNT; n++) fprintf(stream, " %s", arguments[n].name);
    fputc('\n', stream);
}

static void help(void) {
    usage(stdout);
    printf("\n%s\n\narguments:\n", summary);
    for (int n = 0; n < ARGUMENT_COUNT; n++)
        printf("  %-12s %s, as %s%s\n", arguments[n].name, arguments[n].signature,
               arguments[n].rank ? "a .npy file" : "a literal", arguments[n].is_changed ? "; it is changed" : "");
    puts("results:");
    for (int n = 0; n < RESULT_COUNT; n++) printf("  %-12s %s\n", results[n].name, results[n].signature);
    puts("options:\n  --out DIR    write the results and the changed arguments to DIR/NAME.npy,\n"
         "               instead of printing them\n  --help       show this");
}

static void give(const char *folder, const slot *described, const value *array) {
    if (folder) {
        write_npy(folder, described, array);
        return;
    }
    if (described->is_changed) printf("%s = ", described->name);
    malt_show(described->type.kind, described->type.size, array->data, described->rank, array->shape);
    putchar('\n');
}

int main(int argc, char **argv) {
    static value given[ARGUMENT_COUNT + 1], found[RESULT_COUNT + 1];
    static int64_t sizes[SIZE_COUNT + 1];
    static CONTEXT context;
    const char *folder = NULL;
    int count = 0, has_options = 1;
    program = argc ? argv[0] : program;
    for (int n = 1; n < argc; n++) {
        const char *word = argv[n];
        if (has_options && (!strcmp(word, "--help") || !strcmp(word, "-h"))) return help(), 0;
        if (!has_options || strncmp(word, "--", 2)) argv[count++] = argv[n];
        else if (!word[2]) has_options = 0;
        else if (!strncmp(word, "--out=", 6)) folder = word + 6;
        else if (strcmp(word, "--out")) fail(MISUSED, "unknown option %s; try --help", word);
        else if (!(folder = argv[++n])) fail(MISUSED, "--out needs a folder");
    }
    if (count != ARGUMENT_COUNT) {
        usage(stderr);
        if (count < ARGUMENT_COUNT) fail(MISUSED, "argument `%s` is missing", arguments[count].name);
        fail(MISUSED, "it takes %d arguments, and got %d", ARGUMENT_COUNT, count);
    }
    for (int n = 0; n < ARGUMENT_COUNT; n++) given[n] = read_argument(&arguments[n], argv[n], sizes);
    for (int n = 0; n < RESULT_COUNT; n++) {
        if (!results[n].rank || results[n].shape[0] >= 0) {
            memcpy(found[n].shape, results[n].shape, results[n].rank * sizeof(int64_t));
            found[n].data = resized(NULL, bytes_in(results[n].type, results[n].rank, found[n].shape));
        }
    }
    if (folder) make_folders(folder);
    if (invoke(&context, sizes, given, found)) fail(FAILED, "%s", context.message);
    for (int n = 0; n < RESULT_COUNT; n++) {
        give(folder, &results[n], &found[n]);
        if (results[n].rank && results[n].shape[0] < 0) FREE(&context, found[n].data);
        else free(found[n].data);
    }
    for (int n = 0; n < ARGUMENT_COUNT; n++) {
        if (arguments[n].is_changed && (folder || !RESULT_COUNT)) give(folder, &arguments[n], &given[n]);
        free(given[n].data);
    }
    if (fflush(stdout) || ferror(stdout)) fail(FAILED, "cannot print: %s", strerror(errno));
    return 0;
}
