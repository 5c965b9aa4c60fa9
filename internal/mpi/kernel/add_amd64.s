//go:build !purego

#include "textflag.h"

// LOOP adds CX bytes at SI to those at DI. CX is a positive multiple of 128.
// The accumulator is ADD's first source, so that its NaN is the one kept.
#define LOOP(ADD) \
loop: \
	VMOVDQU (DI), Y0 \
	VMOVDQU 32(DI), Y1 \
	VMOVDQU 64(DI), Y2 \
	VMOVDQU 96(DI), Y3 \
	ADD (SI), Y0, Y0 \
	ADD 32(SI), Y1, Y1 \
	ADD 64(SI), Y2, Y2 \
	ADD 96(SI), Y3, Y3 \
	VMOVDQU Y0, (DI) \
	VMOVDQU Y1, 32(DI) \
	VMOVDQU Y2, 64(DI) \
	VMOVDQU Y3, 96(DI) \
	ADDQ $128, DI \
	ADDQ $128, SI \
	SUBQ $128, CX \
	JNZ loop \
	VZEROUPPER

// func addFloat32(acc, in *byte, n int)
TEXT ·addFloat32(SB), NOSPLIT, $0-24
	MOVQ acc+0(FP), DI
	MOVQ in+8(FP), SI
	MOVQ n+16(FP), CX
	LOOP(VADDPS)
	RET

// func addFloat64(acc, in *byte, n int)
TEXT ·addFloat64(SB), NOSPLIT, $0-24
	MOVQ acc+0(FP), DI
	MOVQ in+8(FP), SI
	MOVQ n+16(FP), CX
	LOOP(VADDPD)
	RET

// func addUint32(acc, in *byte, n int)
TEXT ·addUint32(SB), NOSPLIT, $0-24
	MOVQ acc+0(FP), DI
	MOVQ in+8(FP), SI
	MOVQ n+16(FP), CX
	LOOP(VPADDD)
	RET

// func addUint64(acc, in *byte, n int)
TEXT ·addUint64(SB), NOSPLIT, $0-24
	MOVQ acc+0(FP), DI
	MOVQ in+8(FP), SI
	MOVQ n+16(FP), CX
	LOOP(VPADDQ)
	RET
