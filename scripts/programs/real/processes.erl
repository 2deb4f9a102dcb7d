%% SPDX-License-Identifier: GPL-2.0
%% Most of the work is done in compiled code, on the stacks of processes.
-module(processes).
-export([main/0]).

paths(0, _) -> 1;
paths(_, 0) -> 1;
paths(X, Y) -> paths(X - 1, Y) + paths(X, Y - 1).

main() ->
    Self = self(),
    Workers = [spawn(fun() -> Self ! paths(12, 11) end) || _ <- lists:seq(1, 8)],
    [receive _ -> ok end || _ <- Workers],
    halt().
