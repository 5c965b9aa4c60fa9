package codec

import (
	"fmt"
	"reflect"
	"sync"
)

// A proxy lets a type travel as a value of another.
type proxy struct {
	of       reflect.Type // a pointer to the type, or an interface that such pointers implement
	as       reflect.Type
	standard bool // it is this package's own, and gives way to the type's methods in the portable dialect
	encode   func(self any) (reflect.Value, error)
	decode   func(as reflect.Value, self any) error
}

func newProxy[P, W any](encode func(P) (W, error), decode func(W, P) error) *proxy {
	return &proxy{
		of: reflect.TypeFor[P](),
		as: reflect.TypeFor[W](),
		encode: func(self any) (reflect.Value, error) {
			w, err := encode(self.(P))
			return reflect.ValueOf(&w).Elem(), err
		},
		decode: func(as reflect.Value, self any) error { return decode(*as.Addr().Interface().(*W), self.(P)) },
	}
}

func (p *proxy) covers(typ reflect.Type) bool {
	if p.of.Kind() == reflect.Pointer {
		return typ == p.of.Elem()
	}
	return reflect.PointerTo(typ).Implements(p.of) && !borrows(typ, p.of)
}

var registry = struct {
	sync.Mutex
	proxies []*proxy
	settled map[reflect.Type]*proxy // the answers that proxyOf has given, on which plans rest
}{settled: map[reflect.Type]*proxy{}}

// Register makes the values that a P points to travel as a W. It panics if P is no pointer or
// interface, if it is registered already, or if a type that it covers has been described.
func Register[P, W any](encode func(P) (W, error), decode func(W, P) error) {
	p := newProxy(encode, decode)
	refuse := func(format string, args ...any) {
		panic(fmt.Sprintf("troupe: cannot register an encoding for %s: %s", p.of, fmt.Sprintf(format, args...)))
	}
	switch {
	case encode == nil || decode == nil:
		refuse("a function is nil")
	case p.of.Kind() != reflect.Pointer && (p.of.Kind() != reflect.Interface || p.of.NumMethod() == 0):
		refuse("the functions must take a pointer, or an interface with methods")
	case p.as.Kind() == reflect.Pointer || p.as.Kind() == reflect.Interface:
		refuse("it cannot travel as %s; use bytes, a struct or another plain value", p.as)
	}
	registry.Lock()
	defer registry.Unlock()
	for _, other := range registry.proxies {
		if other.of == p.of {
			refuse("it has one already")
		}
	}
	for typ := range registry.settled {
		if p.covers(typ) {
			refuse("%s is in use already; register in an init function", typ)
		}
	}
	registry.proxies = append(registry.proxies, p)
}

// proxyOf returns the proxy for typ itself, or else for the first interface that it implements,
// or else the standard one, or nil.
func proxyOf(typ reflect.Type) *proxy {
	registry.Lock()
	defer registry.Unlock()
	found, ok := registry.settled[typ]
	if ok {
		return found
	}
	for _, p := range registry.proxies {
		if p.covers(typ) && (found == nil || p.of.Kind() == reflect.Pointer) {
			found = p
		}
	}
	if found == nil {
		found = standardProxies[typ]
	}
	registry.settled[typ] = found
	return found
}

func (e *encoder) byProxy(p *plan, self any) error {
	as, err := p.proxy.encode(self)
	if err != nil {
		return err
	}
	return e.value(p.elem, as)
}

// byProxy reads the value whose bytes are whole.
func (d *decoder) byProxy(p *plan, self any, whole []byte) error {
	if err := d.charge(1, p.elem); err != nil {
		return err
	}
	as := reflect.New(p.elem.typ).Elem()
	if err := d.aside(whole, p.elem, as); err != nil {
		return err
	}
	return p.proxy.decode(as, self)
}
