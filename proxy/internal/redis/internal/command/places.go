package command

import "ringproxy/proxy/internal/redis/internal/resp"

// KeyPlaces returns where in args the keys are that AppendKeys finds, in the same order.
func (s *Spec) KeyPlaces(args [][]byte) (places []int) {
	run := func(first, n, step int) {
		for i := range n {
			places = append(places, first+i*step)
		}
	}
	switch l := &s.keys; {
	case s.Learnt != nil:
		return s.learntPlaces(args)
	case s.Name == "xread" || s.Name == "xreadgroup":
		options, _ := StreamOptions(args)
		run(options.Keys, options.IDs-options.Keys, 1)
	case l.irregular:
		sorts := s.Name == "sort" || s.Name == "sort_ro"
		places = append(places, 1)
		for i := -s.Arity; i+1 < len(args); i++ {
			if resp.Is(args[i], "store") || !sorts && resp.Is(args[i], "storedist") {
				i++
				places = append(places, i)
			} else if sorts && (resp.Is(args[i], "by") || resp.Is(args[i], "get")) {
				i++
			}
		}
	default:
		all := len(s.AppendKeys(nil, args))
		if l.count == 0 {
			run(l.first, all, l.step)
			break
		}
		if l.first != 0 {
			run(l.first, l.last-l.first+1, 1)
		}
		run(l.count+1, all-len(places), l.step)
	}
	return places
}
