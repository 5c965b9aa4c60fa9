package collectives

import (
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
)

// builtins names the Ops that are known to differ. Two other functions may well do the same, so
// nothing is known of them: they have the index 0.
var builtins = [...]string{"", "Sum", "Product", "Min", "Max", "MinLoc", "MaxLoc", "And", "Or", "BitAnd", "BitOr", "BitXor", "Replace"}

// knownOps caches builtinAt. A slot holds the address of a function's code, and below it the index.
var knownOps [1 << 10]atomic.Uint64

// builtinOf returns op's index in builtins.
func builtinOf[T any](op Op[T]) uint8 { return builtinAt(reflect.ValueOf(op).Pointer()) }

func builtinAt(code uintptr) uint8 {
	const alignment = 16 // of functions, at least
	slot := &knownOps[code/alignment%uintptr(len(knownOps))]
	if known := slot.Load(); known>>8 == uint64(code) {
		return uint8(known)
	}
	index := 0
	if name, ours := strings.CutPrefix(runtime.FuncForPC(code).Name(), reflect.TypeFor[call]().PkgPath()+"."); ours {
		index = max(slices.Index(builtins[:], strings.TrimSuffix(name, "[...]")), 0)
	}
	slot.Store(uint64(code)<<8 | uint64(index))
	return uint8(index)
}
