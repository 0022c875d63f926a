/* A module for the tests, with a counter as its data type. Its commands declare their keys in
 * each of the ways that Redis has. It loads on Redis 6.2 too, without those that need Redis 7.
 *
 * With the argument "shifted", T.GET takes its key second. With "bare" it has only T.SET and
 * no data type, and so can be unloaded. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef int Handler(void *ctx, void **argv, int argc);

/* These three have the layouts of version 1 of the server's structures. */
typedef struct {
    uint64_t version;
    void *(*load)(void *io, int encoding);
    void (*save)(void *io, void *value);
    void *unused[3];
    void (*release)(void *value);
} TypeMethods;

typedef struct {
    const char *notes;
    uint64_t flags;
    int begin;
    union {
        int index;
        struct { const char *word; int from; } keyword;
    } at;
    int find;
    int numbers[3];
} KeySpec;

typedef struct {
    const struct Sizes { int version; size_t history, keySpec, argument; } *sizes;
    const void *unused[5];
    int arity;
    const KeySpec *keySpecs;
    const void *arguments;
} CommandInfo;

enum { BY_INDEX = 2, BY_KEYWORD = 3, RANGE = 2, COUNTED = 3 };
enum { READ_ONLY = 1, NOT_KEY = 1 << 8, INCOMPLETE = 1 << 9 };
enum { FOR_READING = 1, FOR_WRITING = 2 };

#define API(X) \
    X(void, SetModuleAttribs, (void *, const char *, int, int)) \
    X(int, CreateCommand, (void *, const char *, Handler *, const char *, int, int, int)) \
    X(int, CreateSubcommand, (void *, const char *, Handler *, const char *, int, int, int)) \
    X(void *, GetCommand, (void *, const char *)) \
    X(int, SetCommandInfo, (void *, const CommandInfo *)) \
    X(void *, CreateDataType, (void *, const char *, int, TypeMethods *)) \
    X(void *, Calloc, (size_t, size_t)) \
    X(void, Free, (void *)) \
    X(void *, OpenKey, (void *, void *, int)) \
    X(void, CloseKey, (void *)) \
    X(void *, ModuleTypeGetType, (void *)) \
    X(void *, ModuleTypeGetValue, (void *)) \
    X(int, ModuleTypeSetValue, (void *, void *, void *)) \
    X(int, StringSet, (void *, void *)) \
    X(const char *, StringPtrLen, (void *, size_t *)) \
    X(int, StringToLongLong, (void *, long long *)) \
    X(int, ReplyWithLongLong, (void *, long long)) \
    X(int, ReplyWithArray, (void *, long)) \
    X(int, WrongArity, (void *)) \
    X(int, ReplicateVerbatim, (void *)) \
    X(void, SaveSigned, (void *, int64_t)) \
    X(int64_t, LoadSigned, (void *))

#define DECLARE(result, name, parameters) static result (*name) parameters;
API(DECLARE)

static void *tallyType;

static void *loadTally(void *io, int encoding) {
    (void)encoding;
    long long *tally = Calloc(1, sizeof *tally);
    *tally = LoadSigned(io);
    return tally;
}

static void saveTally(void *io, void *tally) { SaveSigned(io, *(long long *)tally); }

static long long *tallyIn(void *key) { return key && ModuleTypeGetType(key) == tallyType ? ModuleTypeGetValue(key) : NULL; }

static long long countOf(void *ctx, void *name) {
    void *key = OpenKey(ctx, name, FOR_READING);
    long long *tally = tallyIn(key), count = tally ? *tally : 0;
    CloseKey(key);
    return count;
}

/* add takes a key and an amount as its last arguments. */
static int add(void *ctx, void **argv, int argc) {
    long long amount;
    if (argc < 3 || StringToLongLong(argv[argc - 1], &amount) != 0) return WrongArity(ctx);
    void *key = OpenKey(ctx, argv[argc - 2], FOR_READING | FOR_WRITING);
    long long *tally = tallyIn(key);
    if (!tally) ModuleTypeSetValue(key, tallyType, tally = Calloc(1, sizeof *tally));
    ReplyWithLongLong(ctx, *tally += amount);
    CloseKey(key);
    return ReplicateVerbatim(ctx);
}

/* sum adds up every argument that names a counter on this server. */
static int sum(void *ctx, void **argv, int argc) {
    long long total = 0;
    for (int i = 1; i < argc; i++) total += countOf(ctx, argv[i]);
    return ReplyWithLongLong(ctx, total);
}

/* each gives the count of every argument but the last. */
static int each(void *ctx, void **argv, int argc) {
    if (argc < 3) return WrongArity(ctx);
    ReplyWithArray(ctx, argc - 2);
    for (int i = 1; i < argc - 1; i++) ReplyWithLongLong(ctx, countOf(ctx, argv[i]));
    return 0;
}

/* set stores an ordinary string. */
static int set(void *ctx, void **argv, int argc) {
    if (argc != 3) return WrongArity(ctx);
    void *key = OpenKey(ctx, argv[1], FOR_WRITING);
    StringSet(key, argv[2]);
    CloseKey(key);
    ReplicateVerbatim(ctx);
    return ReplyWithLongLong(ctx, 1);
}

static int createWithSpec(void *ctx, const char *name, KeySpec spec) {
    static const struct Sizes sizes = {1, 2 * sizeof(char *), sizeof(KeySpec), 0};
    spec.flags |= READ_ONLY;
    const KeySpec specs[2] = {spec};
    const CommandInfo info = {.sizes = &sizes, .keySpecs = specs};
    return CreateCommand(ctx, name, sum, "readonly", 0, 0, 0) || SetCommandInfo(GetCommand(ctx, name), &info);
}

static int createForRedis7(void *ctx) {
    return createWithSpec(ctx, "t.counted", (KeySpec){.begin = BY_INDEX, .at.index = 2, .find = COUNTED, .numbers = {0, 1, 2}}) ||
        createWithSpec(ctx, "t.from", (KeySpec){.begin = BY_KEYWORD, .at.keyword = {"FROM", 1}, .find = RANGE, .numbers = {-1, 1, 2}}) ||
        createWithSpec(ctx, "t.last", (KeySpec){.begin = BY_KEYWORD, .at.keyword = {"OF", -2}, .find = RANGE, .numbers = {0, 1, 0}}) ||
        createWithSpec(ctx, "t.shard", (KeySpec){.flags = NOT_KEY, .begin = BY_INDEX, .at.index = 1, .find = RANGE, .numbers = {0, 1, 0}}) ||
        createWithSpec(ctx, "t.some", (KeySpec){.flags = INCOMPLETE, .begin = BY_INDEX, .at.index = 1, .find = RANGE, .numbers = {0, 1, 0}}) ||
        CreateCommand(ctx, "t.wait", sum, "readonly blocking", 1, 1, 1) ||
        CreateCommand(ctx, "t.box", NULL, "", 0, 0, 0) ||
        CreateSubcommand(GetCommand(ctx, "t.box"), "add", add, "write", 2, 2, 1) ||
        CreateSubcommand(GetCommand(ctx, "t.box"), "all", sum, "readonly", 0, 0, 0);
}

int RedisModule_OnLoad(void *ctx, void **argv, int argc) {
    /* A context starts with the function that finds the others. */
    int (*find)(const char *, void *);
    memcpy(&find, ctx, sizeof find);
#define FIND(result, name, parameters) find("RedisModule_" #name, &name);
    API(FIND)
    SetModuleAttribs(ctx, "tally", 1, 1);

    const char *option = argc > 0 ? StringPtrLen(argv[0], NULL) : "";
    if (CreateCommand(ctx, "t.set", set, "write", 1, 1, 1)) return 1;
    if (strcmp(option, "bare") == 0) return 0;
    int keyOfGet = strcmp(option, "shifted") == 0 ? 2 : 1;
    TypeMethods methods = {.version = 1, .load = loadTally, .save = saveTally, .release = Free};
    tallyType = CreateDataType(ctx, "ringtally", 0, &methods);
    return !tallyType ||
        CreateCommand(ctx, "t.add", add, "write deny-oom", 1, 1, 1) ||
        CreateCommand(ctx, "t.unflagged", add, "", 1, 1, 1) ||
        CreateCommand(ctx, "t.get", sum, "readonly", keyOfGet, keyOfGet, 1) ||
        CreateCommand(ctx, "t.sum", sum, "readonly", 1, -1, 1) ||
        CreateCommand(ctx, "t.all", sum, "readonly", 0, 0, 0) ||
        CreateCommand(ctx, "t.admin", sum, "admin", 1, 1, 1) ||
        CreateCommand(ctx, "t.hidden", sum, "readonly getkeys-api", 1, 1, 1) ||
        /* The real modules declare these two like this. */
        CreateCommand(ctx, "json.mget", each, "readonly", 1, 1, 1) ||
        CreateCommand(ctx, "FT.SEARCH", sum, "readonly", 1, 1, 1) ||
        (SetCommandInfo && createForRedis7(ctx));
}
