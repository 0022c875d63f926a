package cachekit_test

import (
	"encoding/json"
	"fmt"
	"log"
	"time"

	"ringproxy/cachekit"
)

func ExampleFamily_Key() {
	info := cachekit.Family{Name: "info", Version: 1}
	fmt.Println(info.Key(1000, 1001))
	fmt.Println(info.Key("new york", "a_b"))
	fmt.Println(info.Prefix())

	info.Release = "2018-04-01" // or cachekit.Release()
	fmt.Println(info.Key(1000, 1001))
	// Output:
	// info_v1_1000_1001
	// info_v1_new%20york_a%5Fb
	// info_v1_
	// 2018-04-01/info_v1_1000_1001
}

func ExampleFamily_QueryKey() {
	search := cachekit.Family{Name: "search", Version: 2}
	for _, query := range []any{
		map[string]any{"text": "shoes", "page": 1, "request_id": "a"},
		json.RawMessage(`{ "request_id": "b", "page": 1.0, "text": "shoes" }`),
	} {
		key, err := search.QueryKey(query, "request_id")
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(key)
	}
	// Output:
	// search_v2_6f1c1a9aad5fec5457cebd876c59f8286b77452f8cce22a843d76b8821d526e0
	// search_v2_6f1c1a9aad5fec5457cebd876c59f8286b77452f8cce22a843d76b8821d526e0
}

func ExampleMarshal() {
	type User struct {
		ID        int       `json:"id"`
		Name      string    `json:"name"`
		LoginedAt time.Time `json:"logined_at"`
	}
	alice := User{1000, "Alice", time.Date(2018, 4, 1, 12, 0, 0, 0, time.UTC)}
	compact, err := cachekit.Marshal(alice)
	if err != nil {
		log.Fatal(err)
	}
	text, _ := json.Marshal(alice)
	fmt.Printf("%d bytes in place of %d: %x\n", len(compact), len(text), compact)

	var user User
	if err := cachekit.Unmarshal(compact, &user); err != nil {
		log.Fatal(err)
	}
	fmt.Println(user)
	// Output:
	// 15 bytes in place of 62: 93cd03e8a5416c696365ce5ac0c9c0
	// {1000 Alice 2018-04-01 12:00:00 +0000 UTC}
}
