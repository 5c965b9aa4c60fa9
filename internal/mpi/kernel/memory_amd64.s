//go:build !purego

#include "textflag.h"

// func stream(dst, src *byte, n int)
// n is a positive multiple of 128, and dst of 64.
TEXT ·stream(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX

loop:
	VMOVDQU  (SI), Y0
	VMOVDQU  32(SI), Y1
	VMOVDQU  64(SI), Y2
	VMOVDQU  96(SI), Y3
	VMOVNTDQ Y0, (DI)
	VMOVNTDQ Y1, 32(DI)
	VMOVNTDQ Y2, 64(DI)
	VMOVNTDQ Y3, 96(DI)
	ADDQ     $128, DI
	ADDQ     $128, SI
	SUBQ     $128, CX
	JNZ      loop
	SFENCE // no other instruction orders these stores
	VZEROUPPER
	RET

// func swap(a, b *byte, n int)
// n is a positive multiple of 64.
TEXT ·swap(SB), NOSPLIT, $0-24
	MOVQ a+0(FP), DI
	MOVQ b+8(FP), SI
	MOVQ n+16(FP), CX

loop:
	VMOVDQU (DI), Y0
	VMOVDQU 32(DI), Y1
	VMOVDQU (SI), Y2
	VMOVDQU 32(SI), Y3
	VMOVDQU Y2, (DI)
	VMOVDQU Y3, 32(DI)
	VMOVDQU Y0, (SI)
	VMOVDQU Y1, 32(SI)
	ADDQ    $64, DI
	ADDQ    $64, SI
	SUBQ    $64, CX
	JNZ     loop
	VZEROUPPER
	RET

// func Claim(p unsafe.Pointer)
TEXT ·Claim(SB), NOSPLIT, $0-8
	MOVQ p+0(FP), AX
	BYTE $0x0f; BYTE $0x0d; BYTE $0x08 // PREFETCHW (AX), which the assembler lacks
	RET
