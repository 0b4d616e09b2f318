"""Reply formats: how a model marks its reasoning, its answer and its tool calls.

`reply_format` and `call_format` learn a format from the model's chat template, and `families`
adds what real replies do beyond it. `parser` reads a reply in that format as it streams, and
`grammar` holds a reply to it.
"""
