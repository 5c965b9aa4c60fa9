//go:build !purego && !go1.27

#include "textflag.h"

// WALK stores CX return addresses at DI. A goroutine's outermost frame links to nil.
#define WALK \
	MOVQ  BP, AX    \
next:               \
	XORL  DX, DX    \
	TESTQ AX, AX    \
	JZ    store     \
	MOVQ  8(AX), DX \
	MOVQ  (AX), AX  \
store:              \
	MOVQ  DX, (DI)  \
	ADDQ  $8, DI    \
	DECQ  CX        \
	JNZ   next

// func Capture(s *Stack)
TEXT ·Capture(SB), NOSPLIT|NOFRAME, $0-8
	MOVQ s+0(FP), DI
	MOVQ $8, CX
	WALK
	RET

// func CapturePath(p *Path)
TEXT ·CapturePath(SB), NOSPLIT|NOFRAME, $0-8
	MOVQ p+0(FP), DI
	MOVQ $16, CX
	WALK
	RET
