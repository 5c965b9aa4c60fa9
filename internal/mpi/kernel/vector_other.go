//go:build !amd64 || purego

package kernel

import (
	"reflect"
	"unsafe"
)

func addVector(reflect.Kind, []byte, []byte) (done int) { return 0 }

func streamVector(_, _ []byte) (done int) { return 0 }

func swapVector(_, _ []byte) (done int) { return 0 }

// Claim is a hint that this build ignores.
func Claim(unsafe.Pointer) {}
