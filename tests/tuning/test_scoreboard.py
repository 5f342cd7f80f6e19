from tilewright.tuning.scoreboard import Scoreboard


def test_a_peers_fault_is_said_once_however_many_cases_have_it():
    board = Scoreboard([], [], None)
    board.notice_of_peer("a", "ORT is left out: 7 of 8 elements are wrong; the first, at [0, 0], is -1.5e+03")
    board.notice_of_peer("b", "NumPy is left out: no memory")
    board.notice_of_peer("c", "ORT is left out: 19 of 64 elements are wrong; the first, at [1, 0, 2], is 3")
    assert board.notices() == (
        "a: ORT is left out: 7 of 8 elements are wrong; the first, at [0, 0], is -1.5e+03; "
        "the same for 1 more, the last being c",
        "b: NumPy is left out: no memory",
    )
