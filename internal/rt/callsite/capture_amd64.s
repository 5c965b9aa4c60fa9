//go:build !purego && !go1.27

#include "textflag.h"

// func Capture(s *Stack)
TEXT ·Capture(SB), NOSPLIT|NOFRAME, $0-8
	MOVQ s+0(FP), DI
	MOVQ BP, AX
	MOVQ $8, CX

next:
	XORL  DX, DX
	TESTQ AX, AX // a goroutine's outermost frame links to nil
	JZ    store
	MOVQ  8(AX), DX
	MOVQ  (AX), AX

store:
	MOVQ DX, (DI)
	ADDQ $8, DI
	DECQ CX
	JNZ  next
	RET
