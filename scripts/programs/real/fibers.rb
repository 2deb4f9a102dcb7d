# SPDX-License-Identifier: GPL-2.0
# Most of the work is done in fibers.
fibers = Array.new(10) do
  Fiber.new { loop { Fiber.yield((1..300).map { |n| (n * 7 % 61).to_s }.sort.join.size) } }
end
Integer(ARGV[0]).times { fibers.each(&:resume) }
