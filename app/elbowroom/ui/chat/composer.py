"""The message box with its attachments, switches, context meter and Send button."""

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtWidgets import QWidget

from elbowroom.chat.history import Message
from elbowroom.errors import UserError
from elbowroom.ui.background import Background
from elbowroom.ui.chat.attachment_list import AttachmentList, Slot
from elbowroom.ui.chat.drafts import Draft
from elbowroom.ui.chat.message_box import MessageBox
from elbowroom.ui.chat.meter import ContextMeter
from elbowroom.ui.file_dialog import ask_for_files
from elbowroom.ui.icons import icon
from elbowroom.ui.session import Session
from elbowroom.ui.widgets import Label, button, column, frame, icon_button, row, tooltip

_COUNT_AFTER_MS = 400


class Composer(QWidget):
    submitted = Signal()

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._edit = Draft()
        self._replying = False
        self._chat_tokens = self._typed_tokens = 0
        self._counting = Background(self, "latest")
        self._count_timer = QTimer(self, singleShot=True, interval=_COUNT_AFTER_MS)
        self._count_timer.timeout.connect(self._count)

        self.problem = Label(wrap=True)
        self.problem.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        dismiss = icon_button("x", "Dismiss", self.show_problem)
        self._problem_card = frame("danger-card", row(self.problem, dismiss, margin=10))
        self._problem_card.hide()
        self._editing_bar = QWidget()
        hint = Label("Editing a message. The original is kept as another version.", "caption")
        hint.setMinimumWidth(1)
        hint.setIndent(10)
        self._editing_bar.setLayout(row(hint, None, button("Cancel", self.cancel_edit, "quiet")))
        self._editing_bar.hide()
        self.files = AttachmentList(session)
        self.box = MessageBox()
        self.attach = icon_button("paperclip", "Attach text, code or PDF files", self._choose_files)
        self.think = button("Think", self._switch_reasoning, "quiet", "brain")
        self.think.setCheckable(True)
        self.think.setToolTip("Let the model reason before it replies")
        self.meter = ContextMeter()
        self.send = icon_button("arrow-up", "Send", self._press, "primary")
        self.send.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        controls = row(self.attach, self.think, None, self.meter, self.send, spacing=6)
        inside = column(self._editing_bar, self.files, self.box, controls, spacing=2, margin=7)
        self.setLayout(column(self._problem_card, frame("card", inside)))
        self.setFocusProxy(self.box)

        self.box.submitted.connect(self._submit)
        self.box.textChanged.connect(self._draft_changed)
        self.box.files_pasted.connect(self.files.add)
        self.files.changed.connect(self._draft_changed)
        self.files.failed.connect(self.show_problem)
        session.model_changed.connect(self._draft_changed)
        session.model_changed.connect(self._forget_problem)
        session.model_changed.connect(self._show_reasoning)
        session.values_changed.connect(self._show_reasoning)
        session.plan_changed.connect(self._show_use)
        self._show_reasoning()
        self._draft_changed()

    @property
    def draft(self) -> Draft:
        return Draft(self.box.text, self.files.slots, self._edit.editing, self._edit.set_aside)

    def set_draft(self, draft: Draft) -> None:
        self._edit = draft
        self._editing_bar.setVisible(draft.editing is not None)
        self.attach.setEnabled(not draft.editing or draft.editing.role == "user")
        self.files.set_slots(list(draft.slots))
        self.box.set_text(draft.text)

    def edit(self, message: Message) -> None:
        slots = [Slot(file.name, file) for file in message.attachments]
        self.set_draft(Draft(message.text, slots, message, self.draft))
        self.box.setFocus()

    def cancel_edit(self) -> None:
        self.set_draft(self._edit.set_aside or Draft())
        self.box.setFocus()

    def set_replying(self, replying: bool) -> None:
        self._replying = replying
        name = "Stop" if replying else "Send"
        self.send.setIcon(icon("stop-fill" if replying else "arrow-up", "on_accent"))
        self.send.setAccessibleName(name)
        self.send.setToolTip(tooltip(f"{name} ({'Esc' if replying else 'Enter'})"))
        self._draft_changed()

    def set_chat_tokens(self, tokens: int) -> None:
        self._chat_tokens = tokens
        self._show_use()

    def show_problem(self, error: UserError | None = None) -> None:
        self.problem.setText(str(error or ""))
        self._problem_card.setVisible(error is not None)

    def _forget_problem(self) -> None:
        if not self._session.info:  # Another model has just been chosen.
            self.show_problem()

    def _press(self) -> None:
        if self._replying:
            self._session.stop()
        else:
            self._submit()

    def _submit(self) -> None:
        if unread := next((slot for slot in self.files.slots if not slot.attachment), None):
            self.show_problem(
                UserError(f"{unread.name} is still being read.", "Send it after that.")
            )
        elif not self.draft.is_empty:
            self.submitted.emit()

    def _draft_changed(self) -> None:
        has_text = not self.box.document().isEmpty()
        self.send.setEnabled(self._replying or has_text or bool(self.files.slots))
        if has_text:
            self._count_timer.start()
        else:
            self._counting.cancel()
            self._typed_tokens = 0
        self._show_use()

    def _count(self) -> None:
        model, text = self._session.model, self.box.text
        if model and text:
            count = self._session.runner.count_tokens
            self._counting.start(lambda _: count(model, text), self._counted)

    def _counted(self, tokens: int) -> None:
        self._typed_tokens = tokens
        self._show_use()

    def _show_use(self) -> None:
        plan = self._session.plan
        context = (plan.settings.context or 0) if plan else 0
        self.meter.show_use(self._chat_tokens, self._typed_tokens + self.files.tokens, context)

    def _show_reasoning(self) -> None:
        info = self._session.info
        self.think.setVisible(bool(info and info.can_switch_reasoning))
        self.think.setChecked(self._session.chat_settings.reasoning is not False)

    def _switch_reasoning(self) -> None:
        self._session.set_values({"reasoning": self.think.isChecked()})

    def _choose_files(self) -> None:
        self.box.setFocus()  # The focus comes back to where it was.
        ask_for_files(self, "Attach files", self.files.add)
