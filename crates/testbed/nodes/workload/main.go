// The program in every test container on the real nodes. It writes what happens to it to the node's FIFO, as lines of
// "POD_UID POD_NAME CONTAINER EVENT". A container that is killed writes no "exit". With no flags, it is the pod's sandbox.
package main

import (
	"bufio"
	"flag"
	"fmt"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"
)

var (
	container = flag.String("container", "", "its name in the log")
	onTerm    = flag.String("on-term", "exit", "what SIGTERM leads to: exit, ignore or allocate")
	takes     = flag.Duration("takes", 0, "how long it takes to exit")
	code      = flag.Int("code", 0, "its exit code")
	crashes   = flag.Bool("crashes", false, "exit at once")
	serves    = flag.Bool("serves", false, "answer on port 8080, and each line that comes to port 8081")
	watches   = flag.String("watches", "", "a file whose content it logs once there is any")
)

func main() {
	flag.Parse()
	term := make(chan os.Signal, 1)
	signal.Notify(term, syscall.SIGTERM)
	if *container == "" {
		<-term
		return
	}
	log := must(os.OpenFile("/truth/log", os.O_WRONLY, 0))
	say := func(event string) {
		fmt.Fprintln(log, os.Getenv("POD_UID"), os.Getenv("POD_NAME"), *container, event)
	}
	say("start")
	go func() {
		for range time.Tick(time.Second) {
			say("beat")
		}
	}()
	if *serves {
		go serve(must(net.Listen("tcp", ":8080")))
		go serveLines(must(net.Listen("tcp", ":8081")))
	}
	if *watches != "" {
		go func() { say("read " + awaitContent(*watches)) }()
	}
	if !*crashes {
		<-term
		say("term")
		time.Sleep(*takes)
	}
	switch *onTerm {
	case "ignore":
		select {}
	case "allocate":
		say("allocate")
		allocate()
	}
	say(fmt.Sprint("exit ", *code))
	os.Exit(*code)
}

func serve(listener net.Listener) {
	for {
		connection := must(listener.Accept())
		fmt.Fprint(connection, os.Getenv("POD_NAME"))
		connection.Close()
	}
}

func serveLines(listener net.Listener) {
	for {
		go func(connection net.Conn) {
			for lines := bufio.NewScanner(connection); lines.Scan(); {
				fmt.Fprintln(connection, os.Getenv("POD_NAME"))
			}
			connection.Close()
		}(must(listener.Accept()))
	}
}

func awaitContent(path string) string {
	for {
		if content, _ := os.ReadFile(path); len(content) > 0 {
			return string(content)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// It takes memory until the kernel kills it.
func allocate() {
	for {
		must(syscall.Mmap(-1, 0, 1<<20, syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE|syscall.MAP_POPULATE))
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
