(* SPDX-License-Identifier: GPL-2.0 *)
(* OCaml 5 runs on a stack of its own, and goes back to the system's for each call of C. *)
let rec paths x y = if x = 0 || y = 0 then 1 else paths (x - 1) y + paths x (y - 1)

let round seed =
  let names = List.init 100 (fun n -> Printf.sprintf "%x" (n * seed mod 61)) in
  Hashtbl.hash (List.sort compare names) + paths 7 7

let () =
  let sum = ref 0 in
  for seed = 1 to int_of_string Sys.argv.(1) do sum := !sum + round seed done;
  print_int !sum
