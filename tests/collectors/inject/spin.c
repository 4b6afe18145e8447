/* Spins with known values in everything that a function call may clobber, and reports whether any changed. */
#include <errno.h>

static volatile int finished;

void finish(void) { finished = 1; }

int spin(void) {
    int damage;
    errno = 77;
    __asm__ volatile(
        ".intel_syntax noprefix\n"
        "sub rsp, 256\n"
        ".irp r, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11\n mov \\r, 0x1234\n .endr\n"
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 15\n movq xmm\\n, rax\n .endr\n"
        "mov [rsp - 8], rax\n mov [rsp - 128], rax\n"
        "1:\n"
        ".irp r, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11\n cmp \\r, 0x1234\n jne 2f\n .endr\n"
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 15\n movq r12, xmm\\n\n cmp r12, rax\n jne 2f\n .endr\n"
        "cmp [rsp - 8], rax\n jne 2f\n cmp [rsp - 128], rax\n jne 2f\n"
        "stc\n .rept 8\n pause\n .endr\n jnc 2f\n"
        "cmp dword ptr [rbx], 0\n je 1b\n"
        "xor eax, eax\n jmp 3f\n"
        "2: mov eax, 1\n"
        "3: add rsp, 256\n"
        ".att_syntax\n"
        : "=a"(damage)
        : "b"(&finished)
        : "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5",
          "xmm6", "xmm7", "xmm8", "xmm15", "cc", "memory");
    return damage || errno != 77;
}
