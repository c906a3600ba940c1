/* Switching between stacks. swapcontext makes a system call each time, so x86-64 has its own. */
#ifndef DG_STANDIN_FIBRE_H
#define DG_STANDIN_FIBRE_H

#include <cstddef>

#ifdef __x86_64__

struct Fibre {
    void **stack;
};

/* To the compiler, a statement that changes every register but the stack and frame pointers. */
__attribute__((noinline)) static void fibre_switch(Fibre *from, Fibre *to) {
    asm volatile("push %%rbp; lea 1f(%%rip), %%rax; push %%rax; mov %%rsp, (%0);"
                 "mov (%1), %%rsp; pop %%rax; jmp *%%rax; 1: pop %%rbp"
                 : "+D"(from), "+S"(to)
                 :
                 : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0",
                   "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11",
                   "xmm12", "xmm13", "xmm14", "xmm15", "memory", "cc");
}

/* `entry` never returns. */
static void fibre_prepare(Fibre *fibre, char *stack, size_t bytes, void (*entry)()) {
    fibre->stack = reinterpret_cast<void **>(stack + bytes) - 2;
    fibre->stack[0] = reinterpret_cast<void *>(entry);
    fibre->stack[1] = nullptr;
}

#else

#include <ucontext.h>

using Fibre = ucontext_t;

static void fibre_switch(Fibre *from, Fibre *to) {
    swapcontext(from, to);
}

static void fibre_prepare(Fibre *fibre, char *stack, size_t bytes, void (*entry)()) {
    getcontext(fibre);
    fibre->uc_stack.ss_sp = stack;
    fibre->uc_stack.ss_size = bytes;
    makecontext(fibre, entry, 0);
}

#endif

#endif
