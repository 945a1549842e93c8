/* Starts libexec/<own name> with the glibc that the bundle brings. A program's interpreter cannot
 * be a relative path, so this static program stands in bin/ and runs the loader itself. It calls
 * the kernel directly, because building a C library for it would take a minute.
 *
 * Under qemu-user without binfmt_misc, that exec needs conda-forge's qemu-execve-ARCH, which starts
 * the emulator named by QEMU_EXECVE (or -execve) for it. Set that variable to the same program's
 * full path, and give the CPU as QEMU_CPU: the second emulator inherits variables, but no flags.
 */
#include <stddef.h>

#ifndef CD_LOADER
#error "define CD_LOADER as the loader's file name, in quotes"
#endif

/* For each architecture: the system calls' numbers, the instruction and registers that make one,
 * and an entry point that hands the kernel's stack to `start`. */
#if defined(__x86_64__)
enum { kWrite = 1, kExecve = 59, kExit = 231, kReadlinkAt = 267 };
#define TRAP "syscall"
#define NUMBER "rax"
#define RESULT "rax"
#define FIRST "rdi"
#define SECOND "rsi"
#define THIRD "rdx"
#define FOURTH "r10"
#define CHANGED "memory", "rcx", "r11"
#define ENTRY "mov %rsp, %rdi\n call start"
#elif defined(__aarch64__)
enum { kWrite = 64, kExecve = 221, kExit = 94, kReadlinkAt = 78 };
#define TRAP "svc 0"
#define NUMBER "x8"
#define RESULT "x0"
#define FIRST "x0"
#define SECOND "x1"
#define THIRD "x2"
#define FOURTH "x3"
#define CHANGED "memory"
#define ENTRY "mov x0, sp\n b start"
#elif defined(__arm__)
enum { kWrite = 4, kExecve = 11, kExit = 248, kReadlinkAt = 332 };
#define TRAP "svc 0"
#define NUMBER "r7"
#define RESULT "r0"
#define FIRST "r0"
#define SECOND "r1"
#define THIRD "r2"
#define FOURTH "r3"
#define CHANGED "memory"
#define ENTRY "mov r0, sp\n b start"
#elif defined(__riscv)
enum { kWrite = 64, kExecve = 221, kExit = 94, kReadlinkAt = 78 };
#define TRAP "ecall"
#define NUMBER "a7"
#define RESULT "a0"
#define FIRST "a0"
#define SECOND "a1"
#define THIRD "a2"
#define FOURTH "a3"
#define CHANGED "memory"
#define ENTRY "mv a0, sp\n tail start"
#else
#error "the launcher does not know this architecture's system calls"
#endif

__asm__(".text\n.globl _start\n.type _start, %function\n_start:\n" ENTRY);

enum { kCannotRun = 127, kCurrentFolder = -100, kMostLinks = 40, kPathMax = 4096 };

/* Returns the call's result, or its error number negated. */
static long system_call(long number, long first, long second, long third, long fourth) {
  register long in_number __asm__(NUMBER) = number;
  register long in_first __asm__(FIRST) = first;
  register long in_second __asm__(SECOND) = second;
  register long in_third __asm__(THIRD) = third;
  register long in_fourth __asm__(FOURTH) = fourth;
  register long result __asm__(RESULT);
  __asm__ volatile(TRAP
                   : "=r"(result)
                   : "r"(in_number), "r"(in_first), "r"(in_second), "r"(in_third), "r"(in_fourth)
                   : CHANGED);
  return result;
}

/* Text that is cut short if it outgrows its room. The kernel then refuses it as too long a path. */
typedef struct {
  size_t length;
  char text[3 * kPathMax];
} Text;

static void append(Text* to, const char* more) {
  while (*more && to->length + 1 < sizeof to->text) to->text[to->length++] = *more++;
  to->text[to->length] = '\0';
}

/* Ends `path` after its last slash, and moves what came after to `part`. */
static void cut_last_part(Text* path, Text* part) {
  while (path->length > 0 && path->text[path->length - 1] != '/') --path->length;
  part->length = 0;
  append(part, path->text + path->length);
  append(path, "");
}

/* Follows `path` for as long as it names a link. Says whether it ends at a file. */
static int follow_links(Text* path) {
  enum { kNotALink = -22 };
  static char target[kPathMax];
  static Text dropped;
  for (int i = 0; i < kMostLinks; ++i) {
    const long size =
        system_call(kReadlinkAt, kCurrentFolder, (long)path->text, (long)target, sizeof target - 1);
    if (size < 0) return size == kNotALink;
    target[size] = '\0';
    cut_last_part(path, &dropped);
    if (target[0] == '/') path->length = 0;
    append(path, target);
  }
  return 0;
}

static const char* error_text(long error) {
  switch (error) {
    case 2:
      return "No such file or directory";
    case 8:
      return "Exec format error";
    case 13:
      return "Permission denied";
    default:
      return "the system refuses it";
  }
}

static _Noreturn void fail(const char* const* parts) {
  static Text message;
  while (*parts) append(&message, *parts++);
  system_call(kWrite, 2, (long)message.text, (long)message.length, 0);
  for (;;) system_call(kExit, kCannotRun, 0, 0, 0);
}

/* The stack holds the count of arguments, the arguments and the environment. */
__attribute__((used)) _Noreturn void start(long* stack) {
  const long count = stack[0];
  char** const arguments = (char**)(stack + 1);
  if (count == 0) fail((const char*[]){"error: the program was started with no name\n", NULL});

  static Text bundle, name, folder, loader, program;
  append(&bundle, "/proc/self/exe");
  if (follow_links(&bundle)) {
    cut_last_part(&bundle, &name);
    bundle.text[--bundle.length] = '\0';
    cut_last_part(&bundle, &folder);
  } else {
    bundle.length = 0;
    append(&bundle, arguments[0]);
    if (!follow_links(&bundle)) {
      fail((const char*[]){arguments[0],
                           ": error: cannot tell where the bundle is; run it by its path\n", NULL});
    }
    cut_last_part(&bundle, &name);
    append(&bundle, "../"); /* the folder's own name may be a link's, so it cannot be cut */
  }
  append(&loader, bundle.text);
  append(&loader, "lib/" CD_LOADER);
  append(&program, bundle.text);
  append(&program, "libexec/");
  append(&program, name.text);

  /* The loader splits its path at ':' and ';', which the bundle's own may hold. It expands $ORIGIN,
   * the program's folder, only after that. */
  enum { kHeadCount = 5 };
  const char* command[kHeadCount + count];
  command[0] = loader.text;
  command[1] = "--inhibit-cache";
  command[2] = "--library-path";
  command[3] = "$ORIGIN/../lib";
  command[4] = program.text;
  for (long i = 0; i < count; ++i) command[kHeadCount + i] = arguments[i + 1];
  const long result =
      system_call(kExecve, (long)loader.text, (long)command, (long)(arguments + count + 1), 0);
  fail((const char*[]){
      name.text, ": error: cannot run ", loader.text, ": ", error_text(-result),
      "\n  fix: copy the whole bundle, with its run bits, to a folder that allows programs\n",
      NULL});
}
