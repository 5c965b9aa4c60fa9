//go:build !amd64 || purego

package kernel

import "reflect"

func addVector(reflect.Kind, []byte, []byte) (done int) { return 0 }
