"""A program that records replies and prints what it has done, to be killed or starved of disk."""

import sys
import time

from elbowroom.chat.conversation import Conversation
from elbowroom.chat.events import Done
from elbowroom.chat.history import History
from elbowroom.errors import UserError
from tests.support.chats import SETTINGS, piece


def word(number):
    return f"{number:09} "


def write(chat, replies, words_a_reply, pause):
    with History() as history:
        for _ in range(replies):
            with Conversation(history).send(chat, "Count", "m", SETTINGS) as recorder:
                for number in range(words_a_reply):
                    recorder.feed(piece(word(number)))
                    if pause:
                        print("fed", recorder.reply_id, number + 1, time.time(), flush=True)
                        time.sleep(pause)
                recorder.finish(Done("stop"))
            print("finished", recorder.reply_id, words_a_reply, time.time(), flush=True)


if __name__ == "__main__":
    print("started 0 0 0", flush=True)
    try:
        write(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4]))
    except UserError as error:
        sys.exit(str(error))
