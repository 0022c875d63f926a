package route

// State holds what wrappers remember of a client or a request. Each wrapper keeps
// one value there, of a type of its own. The zero value is empty.
type State struct{ values []any }

// Find returns the value of type T, or nil.
func Find[T any](s *State) *T {
	for _, value := range s.values {
		if found, ok := value.(*T); ok {
			return found
		}
	}
	return nil
}

// Get returns the value of type T, which it adds if there is none.
func Get[T any](s *State) *T {
	found := Find[T](s)
	if found == nil {
		found = new(T)
		s.values = append(s.values, found)
	}
	return found
}
