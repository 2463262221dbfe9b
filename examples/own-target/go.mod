module example.com/own-target

go 1.26.0
